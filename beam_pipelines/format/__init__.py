"""What a dataset is on disk: its manifest, its records, their framing and their order."""
