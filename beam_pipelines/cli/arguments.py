"""What the command lines of the inspecting commands share. It imports nothing heavy."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TypeVar

from beam_pipelines.options.flags import listed

T = TypeVar("T")


def add_splits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--splits", type=listed, default=[], metavar="A,B", help="Only these (default: all).")


def explained(parse: Callable[[str], T]) -> Callable[[str], T]:
    """A flag's parser as an argparse type. Argparse would drop the message of its ValueError."""

    def parse_or_explain(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None

    return parse_or_explain
