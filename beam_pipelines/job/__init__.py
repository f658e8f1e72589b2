"""Flags and inputs made into a checked, frozen Job, and the identity that tells one job from another."""
