"""What the text of one cell means."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence

from beam_pipelines.sources.folder_rules import IMAGE_EXTENSIONS

IMAGE_EXTENSION = rf"\.(?i:{'|'.join(sorted(IMAGE_EXTENSIONS))})"

_IMAGE_NAME = re.compile(IMAGE_EXTENSION + "$")
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_WHOLE = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,17}))(?:[.,]0*)?")
_IDEOGRAPH = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]")
_WIDE = {0x2212: "-"} | {0xFEE0 + ord(mark): mark for mark in "0123456789.+-"}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_BLANKS = frozenset(
    {
        "",
        "NA",
        "N/A",
        "n/a",
        "#N/A",
        "NaN",
        "nan",
        "NULL",
        "null",
        "#DIV/0!",
        "#VALUE!",
        "#REF!",
        "#NAME?",
        "#NUM!",
    }
)


def is_image_name(cell: str) -> bool:
    return _IMAGE_NAME.search(cell) is not None


def without_extension(name: str) -> str:
    """Only an image's extension goes: the `.5` of `scan.5` is part of the name."""
    return _IMAGE_NAME.sub("", name)


def is_blank(cell: str) -> bool:
    """Empty, or a usual mark of a missing value."""
    return cell in _BLANKS


def as_number(cell: str) -> float | None:
    """NaN for a blank, and None for text. Takes decimal commas, and yes and no."""
    cell = _ascii_digits(cell)
    if _NUMBER.fullmatch(cell):
        return float(cell.replace(",", "."))
    return math.nan if is_blank(cell) else _TRUTHS.get(cell.lower())


def as_label(cell: str) -> int | str | None:
    """`7` and `7.000000` are the integer; `007` is a name."""
    if whole := _WHOLE.fullmatch(_ascii_digits(cell)):
        return int(whole[1])
    if (
        "e+" in cell.lower()
        and (number := as_number(cell)) is not None
        and number.is_integer()
        and number < 2**53
    ):
        return int(number)  # As numpy.savetxt writes integers.
    return None if is_blank(cell) else unicodedata.normalize("NFC", cell)


def is_prose(cells: Sequence[str]) -> bool:
    """Sentences that seldom repeat. Chinese and Japanese have no spaces, and fewer letters."""
    wordy = sum(cell.count(" ") >= 3 or len(_IDEOGRAPH.findall(cell)) >= 10 for cell in cells)
    return wordy * 2 > len(cells) and len(set(cells)) * 2 > len(cells)


def counts_up(cells: Sequence[str]) -> bool:
    """Whether they number the rows, from 0 or 1. Two could as well be labels."""
    return len(cells) > 2 and any(
        all(cell == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1)
    )


def plain(title: str) -> str:
    """A column's title without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", title).casefold())


def _ascii_digits(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_WIDE)
