"""Which split each value in a column of splits stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipelines.format.arrow import texts, to_list
from beam_pipelines.format.splits import TEST, TRAIN, VALIDATION, is_training, split_of_cell
from beam_pipelines.meaning.cells import BLANKS
from beam_pipelines.meaning.classes import as_label
from beam_pipelines.meaning.titles import SPLIT_QUESTIONS, plain
from beam_pipelines.questions import choice, question
from beam_pipelines.tables.kept import as_texts
from beam_pipelines.tables.sheet import Sheet

MOST_SPLITS = 1000
BLANK = "blank"
"""What --split_names calls a cell without a value."""
_ANSWERS = (("0", "n", "no", "f", "false", BLANK), ("1", "y", "yes", "t", "true"))
_ORDERS = ((TRAIN, VALIDATION, TEST), (TRAIN, TEST, VALIDATION), (TEST, TRAIN, VALIDATION))


def split_reader(sheet: Sheet, title: str, given: Mapping[str, str]) -> Callable[[pa.Array], pa.Array]:
    """What turns cells of the column into names of splits. `given` is --split_names."""
    cells: set[str] = set()
    for column in sheet.column(title):
        cells.update(to_list(pc.unique(as_texts(column).fill_null(""))))
        if len(cells) > MOST_SPLITS:
            problem = f"{sheet.path}: {title} would give over {MOST_SPLITS:,} splits."
            raise question(problem, [choice("--split_column", "none")])
    splits = _splits_of(cells, sheet, title, given)
    known, names = texts(list(splits)), texts(list(splits.values()))
    return lambda column: names.take(pc.index_in(as_texts(column).fill_null(""), known))


def _splits_of(cells: set[str], sheet: Sheet, title: str, given: Mapping[str, str]) -> dict[str, str | None]:
    """Numbers are asked about, unless the title or their count explains them."""
    values = {cell: BLANK if cell in BLANKS else as_label(cell) for cell in cells}
    numbers = sorted(
        {value for value in values.values() if isinstance(value, int) and str(value) not in given}
    )
    names = dict(given)
    if answers := SPLIT_QUESTIONS.get(plain(title)):
        names = {
            word: split for words, split in zip(_ANSWERS, answers, strict=True) for word in words
        } | names
    elif re.search("fold|^cv", plain(title)) or len(numbers) > len(_ORDERS[0]):
        names |= {str(number): f"fold{number}" for number in numbers if number >= 0}
    elif (
        plain(title) == "partition"
        and {*numbers} <= {0, 1, 2}
        and (0 in numbers or "partition" in sheet.name)
    ):  # CelebA numbers them so.
        names |= {str(number): _ORDERS[0][number] for number in numbers}
    elif numbers:
        readings = [*_ORDERS, [f"fold{number}" for number in numbers]]
        flags = (
            ",".join(f"{n}={split}" for n, split in zip(numbers, each, strict=False)) for each in readings
        )
        raise question(
            f"{sheet.path}: nothing says which splits the numbers in {title} stand for.",
            [*(choice("--split_names", flag) for flag in flags), choice("--split_column", "none")],
        )
    splits = {
        cell: names.get(str(value)) or names.get(cell.lower()) or split_of_cell(cell) or str(value)
        for cell, value in values.items()
    }
    # Where only held-out rows are marked, the others are for training.
    if BLANK in splits.values() and any(map(is_training, splits.values())):
        known = "".join(f"{value}={split}," for value, split in given.items())
        raise question(
            f"{sheet.path}: some rows have nothing in {title}, so their split is not known.",
            [choice("--split_names", f"{known}{BLANK}={split}") for split in ("unassigned", TRAIN, TEST)],
        )
    return {cell: None if split == BLANK else split for cell, split in splits.items()}
