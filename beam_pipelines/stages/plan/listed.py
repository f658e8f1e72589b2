"""What label files and --label_regex say about each row of the census."""

from __future__ import annotations

import itertools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.schema import Column, ObjectNames
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.tables.matching import (
    MISSING,
    AmbiguousNameError,
    Keys,
    Spelling,
    first_against_numbers,
    match_names,
    numeric_order,
)
from beam_pipelines.tables.table import Row, Table
from beam_pipelines.wording import counted

_ROWS_A_STEP = 1 << 14


@dataclass
class Listed:
    """A column is None where nothing gives it."""

    labels: Coded | None = None
    splits: Coded | None = None
    attributes: np.ndarray | None = None
    attribute_names: list[str] = field(default_factory=list)
    landmarks: np.ndarray | None = None
    """Ten numbers a row, NaN where there are none."""
    unlisted: dict[str, np.ndarray] = field(default_factory=dict)
    """By rule, a mask of the rows that it leaves out."""
    missing: int = 0
    """How many listed files the input lacks."""
    notices: list[str] = field(default_factory=list)
    schema: list[Column] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    groups: np.ndarray | None = None
    """For --group_column, a number that rows with equal values share. A blank has one of its own."""
    object_names: ObjectNames | None = None
    object_labels: tuple[np.ndarray, np.ndarray] | None = None
    """The row and the class of each object."""


def join_tables(tables: Sequence[Table], keys: Keys, own_splits: Coded, missing: IO[bytes]) -> Listed:
    """Files with the same columns continue each other, and a sample needs a row in each kind of file.

    The key and reason of each listed file that the input lacks go to `missing`, as a line of JSON.
    """
    samples, kinds = len(own_splits.codes), _kinds(tables)
    listed, labels, splits = Listed(), _Column(samples, "labels"), _Column(samples, "splits")
    names = listed.attribute_names = list(dict.fromkeys(itertools.chain(*map(_attribute_names, tables))))
    attributes = _Numbers(samples, len(names), "attributes")
    landmarks = _Numbers(samples, 10 * any(table.columns.landmarks for table in tables), "landmarks")
    seen: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(samples, bool))
    reported: set[int] = set()
    for table, kind in zip(tables, kinds, strict=True):
        listed.notices += table.notices
        # `val.txt` is also the list of a split `validation`, which keeps its name.
        homes = [name for name in own_splits.values if table.split and name.lower()[:3] == table.split[:3]]
        at_home = own_splits.where([name in homes for name in own_splits.values])
        table = replace(table, split=homes[0]) if homes else table
        if table.columns.path is None:
            found = _in_order(table, keys, own_splits, listed.notices)
        else:
            found = _match(table, keys, at_home, listed.notices)
        seen[kind][found[found != MISSING]] = True
        if table.split and not at_home[found[found != MISSING]].all():
            listed.notices.append(
                f"Took {storage.basename(table.path)} for a list of the split {table.split}."
            )
        places, stream = [names.index(name) for name in _attribute_names(table)], table.rows()
        for start in range(0, len(found), _ROWS_A_STEP):
            at = found[start : start + _ROWS_A_STEP]
            rows = list(itertools.islice(stream, len(at)))
            _report_missing(table, itertools.compress(rows, at == MISSING), reported, missing)
            rows, at = list(itertools.compress(rows, at != MISSING)), at[at != MISSING]
            try:
                labels.put(at, [row.label for row in rows])
                splits.put(at, [row.split for row in rows])
                attributes.put(at, places, [row.attributes for row in rows])
                landmarks.put(at, range(len(table.columns.landmarks)), [row.landmarks for row in rows])
            except _Disagreement as error:
                what, row = error.args[0], rows[error.args[1]]
                raise UsageError(
                    f"{table.path}, line {row.line}: {row.name or 'the sample'} is listed twice, with "
                    f"different {what}. Keep one row for each image; for several labels, use a column each."
                ) from None
    listed.notices += _mixed_labels(labels.coded().values)
    for kind, has_row in seen.items():
        files = " or ".join(
            storage.basename(table.path) for table, its in zip(tables, kinds, strict=True) if its == kind
        )
        rule = f"having no row in {files}"
        listed.unlisted[rule] = listed.unlisted.get(rule, False) | ~has_row
    listed.labels = labels.coded() if any(table.columns.label is not None for table in tables) else None
    listed.splits = (
        splits.coded() if any(table.split or table.columns.split is not None for table in tables) else None
    )
    listed.attributes, listed.landmarks, listed.missing = (
        attributes.filled(),
        landmarks.filled(),
        len(reported),
    )
    if blank := attributes.with_blanks(np.all(list(seen.values()), axis=0)):
        listed.notices.append(
            f"Some attributes are blank in {counted(blank, 'sample')}, and are stored as NaN."
        )
    return listed


def label_by_pattern(listed: Listed, pattern: str, keys: Keys) -> None:
    search = re.compile(pattern)
    codes: dict[str | None, int] = {None: 0}
    group = "label" if "label" in search.groupindex else 1
    matches = (search.search(unicodedata.normalize("NFC", key)) for _, key in keys())
    labels = ((found[group] or None) if found else None for found in matches)
    column = np.fromiter((codes.setdefault(label, len(codes)) for label in labels), np.uint32)
    if len(codes) == 1:
        raise UsageError(f"--label_regex {pattern} matches no key. The first is {next(iter(keys()))[1]!r}.")
    listed.labels = Coded(column, list(codes))
    listed.unlisted["--label_regex"] = column == 0


def read_missing(path: str) -> Iterator[tuple[str, str]]:
    """The keys and reasons that `join_tables` wrote."""
    with storage.open_read(path) as file:
        yield from (tuple(json.loads(line)) for line in file)


class _Disagreement(Exception):
    """Two rows give one sample different values. Has their kind, and the place of one row in its step."""


class _Column:
    """Repeated values, where None is no value."""

    def __init__(self, samples: int, what: str) -> None:
        self._column, self._what = np.zeros(samples, np.uint32), what
        self._codes: dict[Hashable, int] = {None: 0}

    def put(self, at: np.ndarray, values: Sequence[Hashable]) -> None:
        codes = np.array([self._codes.setdefault(value, len(self._codes)) for value in values], np.uint32)
        new = (codes != 0) & (self._column[at] == 0)
        self._column[at[new]] = codes[new]
        if np.any(differ := (codes != 0) & (self._column[at] != codes)):
            raise _Disagreement(self._what, np.argmax(differ))

    def coded(self) -> Coded:
        return Coded(self._column, list(self._codes))


class _Numbers:
    """Rows of floats, where NaN is no value."""

    def __init__(self, samples: int, width: int, what: str) -> None:
        self._table, self._what = np.full((samples, width), np.nan, np.float32), what

    def put(self, at: np.ndarray, places: Sequence[int], values: Sequence[Sequence[float]]) -> None:
        if not len(at) or not places:
            return
        cells, numbers = np.ix_(at, np.array(places)), np.array(values, np.float32)
        self._table[cells] = np.where(np.isnan(self._table[cells]), numbers, self._table[cells])
        if np.any(differ := (self._table[cells] != numbers) & ~np.isnan(numbers)):
            raise _Disagreement(self._what, np.argmax(differ.any(axis=1)))

    def with_blanks(self, among: np.ndarray) -> int:
        """How many of the masked rows lack a value."""
        return int(np.count_nonzero(np.isnan(self._table).any(axis=1) & among))

    def filled(self) -> np.ndarray | None:
        return self._table if self._table.size else None


def _in_order(table: Table, keys: Keys, own_splits: Coded, notices: list[str]) -> np.ndarray:
    """The sample of each row of a table that names none."""
    samples = len(own_splits.codes)
    if (rows := sum(1 for _ in table.names())) != samples:
        raise UsageError(
            f"{table.path} has {rows:,} rows for {samples:,} samples, and no column of names to match "
            "them by. If it has one, give --path_column."
        )
    if table.order == "numeric":
        return numeric_order(keys, own_splits.codes)
    if table.order is None and (pair := first_against_numbers(keys)):
        notices.append(
            f"The rows of {storage.basename(table.path)} went to the samples in an order where {pair[0]} "
            f"comes before {pair[1]}. If they follow the numbers instead, give --label_order numeric."
        )
    return np.arange(samples)


def _match(table: Table, keys: Keys, at_home: np.ndarray, notices: list[str]) -> np.ndarray:
    """`at_home` marks the samples of the table's own split, which win where a name fits several."""

    def keys_at_home() -> Iterator[tuple[str, str]]:
        return (key if wanted else ("", "\0") for key, wanted in zip(keys(), at_home, strict=True))

    samples = len(at_home)
    try:
        found, spelling = match_names(table.path, table.names, keys, samples)
    except AmbiguousNameError:
        if not at_home.any():
            raise
        found, spelling = match_names(table.path, table.names, keys_at_home, samples)
    if ignored := spelling.describe():
        notices.append(f"The names in {storage.basename(table.path)} were matched ignoring {ignored}.")
    return found


def _report_missing(table: Table, rows: Iterable[Row], reported: set[int], file: IO[bytes]) -> None:
    reason, spelling = f"listed in {storage.basename(table.path)}, but not in the input", Spelling()
    for row in rows:
        if (name := hash(tuple(spelling.parts(row.name)))) not in reported:
            reported.add(name)
            file.write(json.dumps([row.name, reason]).encode() + b"\n")


def _mixed_labels(labels: Sequence[int | str | None]) -> Iterator[str]:
    """One slip in a column of integers would renumber every class."""
    names = [label for label in labels if isinstance(label, str)]
    if names and any(isinstance(label, int) for label in labels):
        yield f"Not all labels are integers ({names[0]!r} is not), so all were numbered as names."


def _attribute_names(table: Table) -> list[str]:
    """Unique in the file, so that two columns with one title do not fall together."""
    titles = [table.columns.titles[at] for at in table.columns.attributes]
    return [f"{title} {at + 1}" if title in titles[:at] else title for at, title in enumerate(titles)]


def _kinds(tables: Sequence[Table]) -> list[Hashable]:
    """The only list of a split continues those of the others, even if it has no labels, as a test set's."""
    splits = [table.split for table in tables]
    has_labels = any(table.split and table.columns.label is not None for table in tables)
    return [
        "labels" if has_labels and table.split and splits.count(table.split) == 1 else _kind(table)
        for table in tables
    ]


def _kind(table: Table) -> Hashable:
    columns = table.columns
    if columns.label is not None:
        return "labels"
    return columns.split is None, frozenset(_attribute_names(table)), bool(columns.landmarks)
