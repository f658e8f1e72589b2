"""Label files: reading them as people save them, and matching their rows to samples."""
