"""What each kind of image file needs: reading its header, and decoding it."""
