"""One declaration a setting: a dataclass field is the command-line flag and the Python keyword at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Flag:
    """How a field is given and explained. A field whose default is False is a switch."""

    help: str
    parse: Callable[[Any], Any] = str
    """Turns the flag's text, or a Python caller's value, into the field's value. Raises ValueError."""
    metavar: str | None = None
    choices: Sequence[Any] | None = None
    repeat: bool = False
    """The flag may be given many times, and the field is a tuple."""
    shapes_output: bool = True
    """False for what may change between two attempts at one job."""
    names_file: bool = False
    """The value is the path of a file whose change makes the job a different one."""


def flag(default: Any, help: str, **details: Any) -> Any:
    """A dataclass field that is also a flag; `details` are those of `Flag`."""
    return dataclasses.field(default=default, metadata={"flag": Flag(help, **details)})


def whole_number(least: int) -> Callable[[Any], int]:
    """A parser of integers from `least` up."""

    def parse(value: Any) -> int:
        text = str(value).strip()
        if not text.removeprefix("-").isdecimal() or int(text) < least:
            raise ValueError(f"expected a whole number, {least} or more")
        return int(text)

    return parse


def listed(value: Any) -> list[str]:
    """The items of a flag's comma-separated text, or of a Python caller's sequence."""
    return [
        str(item).strip() for item in (value if isinstance(value, list | tuple) else str(value).split(","))
    ]
