"""LMDB databases, in the conventions that image datasets use."""
