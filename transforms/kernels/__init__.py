"""The pixel work of ops, for fixed parameters. It is apart from them because it imports NumPy and Pillow."""
