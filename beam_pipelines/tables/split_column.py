"""Which split each value in a column of splits stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping

import pyarrow.compute as pc

from beam_pipelines.format.arrow import to_list
from beam_pipelines.format.splits import TEST, TRAIN, VALIDATION, split_of_cell
from beam_pipelines.meaning.cells import BLANKS
from beam_pipelines.meaning.classes import as_label
from beam_pipelines.meaning.titles import SPLIT_QUESTIONS, plain
from beam_pipelines.questions import choice, question
from beam_pipelines.tables.kept import as_texts
from beam_pipelines.tables.sheet import Sheet

MOST_SPLITS = 1000
_ANSWERS = {"0": 0, "no": 0, "false": 0, "1": 1, "yes": 1, "true": 1}
_ORDERS = ((TRAIN, VALIDATION, TEST), (TRAIN, TEST, VALIDATION), (TEST, TRAIN, VALIDATION))


def split_names(sheet: Sheet, title: str, given: Mapping[str, str]) -> dict[str, str]:
    """`given` is --split_names. Numbers are asked about, unless the title or their count explains them."""
    cells: set[str] = set()
    for column in sheet.column(title):
        cells.update(to_list(pc.unique(as_texts(column)).drop_null()))
        if len(cells) > MOST_SPLITS:
            problem = f"{sheet.path}: {title} would give over {MOST_SPLITS:,} splits."
            raise question(problem, [choice("--split_column", "none")])
    values = {cell: as_label(cell) for cell in cells - BLANKS}
    numbers = sorted(
        {value for value in values.values() if isinstance(value, int) and str(value) not in given}
    )
    names = dict(given)
    if answers := SPLIT_QUESTIONS.get(plain(title)):
        names = {answer: answers[truth] for answer, truth in _ANSWERS.items()} | names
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
    return {
        cell: names.get(str(value)) or names.get(cell.lower()) or split_of_cell(cell) or cell
        for cell, value in values.items()
    }
