"""Races against the scripts that people write instead. Run from a checkout: `python -m benchmarks.photos`."""
