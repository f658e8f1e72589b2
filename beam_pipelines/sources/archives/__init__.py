"""Zip and tar files, read in place by the rules for folders."""
