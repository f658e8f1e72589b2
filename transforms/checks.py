"""Checks of the arguments of ops and codecs. Each raises a SetupError that quotes the value."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from transforms.errors import SetupError

Colour = tuple[int, int, int]


def check_name(kind: str, value: object, names: Collection[str]) -> None:
    """`value` is one of `names`; if not, the error suggests the nearest."""
    if isinstance(value, str) and value in names:
        return
    nearest = difflib.get_close_matches(str(value).lower(), names, n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(names)}."
    raise SetupError(f"Unknown {kind} {value!r}. {remedy}")


def check_integer(name: str, value: object, lowest: int, highest: int | None = None) -> None:
    """`value` is an int, and no bool, in the closed range."""
    if type(value) is not int or value < lowest or (highest is not None and value > highest):
        bounds = f"of {lowest} or more" if highest is None else f"from {lowest} to {highest}"
        raise SetupError(f"{name} must be a whole number {bounds}, not {value!r}.")


def as_colour(name: str, value: object) -> Colour:
    """Red, green and blue from three levels, or from one for a grey."""
    levels = tuple(value) if isinstance(value, tuple | list) else (value,) * 3
    if len(levels) != 3 or not all(type(level) is int and 0 <= level <= 255 for level in levels):
        raise SetupError(f"{name} must be a grey level or (red, green, blue), from 0 to 255, not {value!r}.")
    return levels[0], levels[1], levels[2]
