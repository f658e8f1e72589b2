"""Where a table's rows begin, and what its columns are called."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Sequence

from beam_pipelines.tables.cells import as_number, is_image_name, plain
from beam_pipelines.tables.text import Line

# Titles as `plain` gives them, the most telling first.
PATH_TITLES = (
    *("path", "filepath", "imagepath", "imgpath", "imageuri", "filename", "imagefilename", "imagefile"),
    *("file", "fname", "imagename", "imgname", "image", "img", "imageid", "imgid", "key", "id", "name"),
)
LABEL_TITLES = (
    *("label", "labels", "class", "classid", "labelid", "labelname", "classname", "target", "category"),
    *("categoryid", "identity", "personid"),
)
SPLIT_TITLES = ("split", "partition", "subset", "set", "usage")
FOLD_TITLES = ("fold", "kfold", "foldid", "cvfold")
TEXT_TITLES = ("text", "caption", "prompt")
SPLIT_QUESTIONS = {
    **dict.fromkeys(("isval", "isvalid", "isvalidation"), ("train", "validation")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("test", "train")),
    "istest": ("train", "test"),
}
"""Titles of yes-or-no columns, with the split for no and for yes."""

_TOTALS = ("Total", "TOTAL", "Grand Total", "Sum")
MOST_TITLE_LINES = 12


def find_header(lines: Sequence[Line], named: Collection[str]) -> tuple[list[str], int]:
    """The titles, if any, and how many of `lines` come before the first row. Flags gave `named`."""
    rows = [cells for _, cells in lines]
    known = {*PATH_TITLES, *LABEL_TITLES, *SPLIT_TITLES, *TEXT_TITLES, *map(plain, named)}
    width = statistics.median_high(
        _filled(cells) for cells in rows if not is_comment(cells) or len(rows) == 1
    )
    if _is_celeba(rows):
        return ["image_id", *rows[1]], 2
    top = rows[:MOST_TITLE_LINES]
    pictured = next((at for at, cells in enumerate(top) if any(map(is_image_name, cells))), None)
    above = top[:pictured]
    for at, cells in enumerate(above):
        titles = sum(plain(cell) in known for cell in cells)
        opens = plain(cells[0]) in PATH_TITLES and _filled(cells) >= width > 1 and pictured is None
        if opens or (titles >= min(2, width) and (width > 1 or len(cells) == 1)):
            return _titles(cells), at + 1
    if pictured is not None:
        wide = [cells for cells in above if _filled(cells) >= max(width - 1, min(width, 2))]
        wide = [cells for cells in wide if not is_comment(cells) and _is_text(cells)]
        return _titles(wide[-1]) if wide else [], pictured
    start = next(
        at for at, cells in enumerate(rows) if _filled(cells) >= min(width, 2) or at == len(rows) - 1
    )
    while start < len(rows) - 1 and is_comment(rows[start]):
        start += 1
    first, below = rows[start], rows[start + 1 :]
    # One usual word may be a class that is called so; in the first column it is a title.
    if plain(first[0]) in known or any(plain(cell) in map(plain, named) for cell in first):
        return _titles(first), start + 1
    return (_titles(first), start + 1) if _heads_numbers(first, below) else ([], start)


def is_total(cell: str) -> bool:
    return cell.rstrip(":") in _TOTALS


def is_comment(cells: Sequence[str]) -> bool:
    """Also the fence that a table keeps when it is copied from Markdown."""
    return cells[0].startswith(("#", "```")) and not is_image_name(cells[0])


def _is_celeba(rows: Sequence[list[str]]) -> bool:
    """A count, then the titles of all columns but the first."""
    return (
        len(rows) > 2
        and len(rows[0]) == 1
        and rows[0][0].isdecimal()
        and len(rows[1]) == len(rows[2]) - 1
        and _is_text(rows[1])
    )


def _heads_numbers(first: list[str], below: Sequence[list[str]]) -> bool:
    """Whether some word stands above a column of numbers."""
    for at, cell in enumerate(first):
        column = [cells[at] for cells in below if at < len(cells) and cells[at]]
        if column and as_number(cell) is None and all(as_number(value) is not None for value in column):
            return at > 0 or _is_text(first)
    return False


def _is_text(cells: Sequence[str]) -> bool:
    return as_number(next(filter(None, cells))) is None or not cells[0]


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _titles(cells: list[str]) -> list[str]:
    return [cells[0].lstrip("# "), *cells[1:]]
