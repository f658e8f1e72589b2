"""Plan: give every sample its label, split and final position. `rules.py` says how, from top to bottom."""
