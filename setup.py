"""For Beam's --setup_file and other tools that need this file. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
