"""LMDB databases, in the layouts that image datasets use."""
