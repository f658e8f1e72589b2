"""The fields that sources give with their samples, as tables that have a row for each sample."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.format.schema import cells_of, merge_schemas
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.tables.columns import find_own_columns
from beam_pipelines.tables.joined import Joined, Row
from beam_pipelines.tables.label_table import Table
from beam_pipelines.tables.text import GLANCE, Line
from beam_pipelines.tables.typed import Cells, as_cell

Fields = Callable[[], Iterable[Mapping[str, Any] | None]]
"""Gives those of each sample."""

_PLACE = "the input"


def own_table(
    fields: Fields,
    titles: list[str],
    options: LabelOptions,
    files: Sequence[Table],
    *,
    stored: Collection[str],
    has_splits: bool,
) -> Table:
    """`stored` are the columns that the sources keep by themselves. Label `files` come first."""

    def lines() -> Iterator[Line]:
        for number, found in enumerate(fields(), 1):
            yield number, Cells(map(as_cell, map((found or {}).get, titles)))

    rows = list(itertools.islice((cells for _, cells in lines() if any(cells)), GLANCE)) or [[""]]
    others = [file.columns for file in files]
    columns = find_own_columns(titles, rows, options, others, stored=stored, has_splits=has_splits)
    table = Table(_PLACE, lines, titles, columns, options)
    table.is_own, table.kind, table.default = True, _PLACE, {}
    table.name_numbered_splits()
    return table


def annotation_titles(examples: Mapping[str, Any]) -> list[str]:
    """The reserved and private columns, from a value of each field."""
    titles = [title for title in examples if title.startswith("objects/")]
    titles += ["mask"] * isinstance(examples.get("mask"), bytes)
    return titles and titles + [title for title in examples if title.startswith("_")]


class OwnAnnotations(Joined):
    """Passed on as they are, except that the names of objects' classes become numbers."""

    path, is_own, default = _PLACE, True, {}

    def __init__(self, fields: Fields, titles: Sequence[str], rank: Callable[[set[str]], list[str]]) -> None:
        self._fields, self._titles, self._rank = fields, titles, rank

    def rows(self) -> Iterator[Row]:
        listed = ((found or {}).get("objects/label", ()) for found in self._fields())
        named = self._rank(
            {name for names in listed if isinstance(names, list) for name in names if isinstance(name, str)}
        )
        classes, ids = dict(enumerate(named)), {name: number for number, name in enumerate(named)}
        seen: set[Column] = set()
        for number, found in enumerate(self._fields(), 1):
            columns = {
                title: found[title] for title in self._titles if found and found.get(title) is not None
            }
            if (labels := columns.get("objects/label")) is not None:
                columns["objects/label"] = labels = np.array([ids.get(one, one) for one in labels], np.int64)
                classes.update(zip(labels.tolist(), columns.pop("_names", ()), strict=False))
            seen.update(column for column, _ in cells_of({k: v for k, v in columns.items() if k[0] != "_"}))
            yield Row(number, "", columns=columns)
        self.schema = merge_schemas((), seen)
        self.object_names = ObjectNames(dict(sorted(classes.items()))) if classes else None
