"""Boxes, masks and keypoints: finding their files, reading them as tables, and checking them."""
