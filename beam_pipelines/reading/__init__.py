"""Reading a finished dataset: by record, in training loops, and to verify it."""
