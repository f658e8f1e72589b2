"""What data means: the roles of columns, classes, numbers and boxes. Nothing here reads a file."""
