"""Trees of image files, in a folder or in an archive."""
