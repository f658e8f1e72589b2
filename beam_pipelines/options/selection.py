"""Flags that choose samples and split them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionOptions:
    """Selection and splits"""
