"""Formats that belong to one trainer's repository."""
