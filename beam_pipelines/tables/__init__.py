"""What is known about samples. A file is read as a `Sheet`, whose roles make it a `Table` to be joined."""
