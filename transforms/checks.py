"""Checks of the arguments of ops and codecs. Each raises a SetupError that quotes the value."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any

from transforms.dice import Range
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


def check_number(name: str, value: object, lowest: float, highest: float) -> None:
    """`value` is an int or a float in the closed range."""
    if not isinstance(value, int | float) or isinstance(value, bool) or not lowest <= value <= highest:
        raise SetupError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}.")


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise SetupError(f"{name} must be True or False, not {value!r}.")


def as_range(name: str, value: Any, lowest: float, highest: float, around: float | None = None) -> Range:
    """(low, high) within the closed range. One number is both, or else how far they lie from `around`."""
    if isinstance(value, tuple | list):
        bounds = tuple(value)
    elif around is None:
        bounds = (value, value)
    else:
        check_number(name, value, 0, highest - around)
        # Rounded, so that 1 - 0.9 is spelled 0.1 in the manifest.
        bounds = (max(lowest, round(around - value, 12)), round(around + value, 12))
    for bound in bounds:
        check_number(name, bound, lowest, highest)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise SetupError(f"{name} must be a number or (low, high), not {value!r}.")
    return bounds[0], bounds[1]


def as_colour(name: str, value: object) -> Colour:
    """Red, green and blue from three levels, or from one for a grey."""
    levels = tuple(value) if isinstance(value, tuple | list) else (value,) * 3
    if len(levels) != 3 or not all(type(level) is int and 0 <= level <= 255 for level in levels):
        raise SetupError(f"{name} must be a grey level or (red, green, blue), from 0 to 255, not {value!r}.")
    return levels[0], levels[1], levels[2]
