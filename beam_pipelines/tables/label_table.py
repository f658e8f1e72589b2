"""Cells under titles, as a joined table."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.format.manifest import Unused
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.sources.splits import is_split
from beam_pipelines.tables import typed
from beam_pipelines.tables.cells import as_label, as_number, is_blank, plain
from beam_pipelines.tables.columns import Columns, may_identify
from beam_pipelines.tables.header import (
    FOLD_TITLES,
    LABEL_TITLES,
    SPLIT_QUESTIONS,
    SPLIT_TITLES,
    TEXT_TITLES,
    is_comment,
    is_total,
)
from beam_pipelines.tables.joined import Joined, Row
from beam_pipelines.tables.text import GLANCE, Line
from beam_pipelines.wording import first_of

_NUMBERED_SPLITS = ("train", "validation", "test")
_OTHER_USES = {
    "--text_column": TEXT_TITLES,
    "--label_column": LABEL_TITLES,
    "--split_column": (*SPLIT_TITLES, *FOLD_TITLES),
}
_MOST_IDS = 4
_TEXT = Column("text", "text")


class Table(Joined):
    """Holds no rows: each pass reads the file again."""

    def __init__(
        self,
        path: str,
        lines: Callable[[], Iterator[Line]],
        header: list[str],
        columns: Columns,
        options: LabelOptions,
    ) -> None:
        """`lines` gives those below the header."""
        self.path, self.lines, self.header, self.columns, self.options = path, lines, header, columns, options
        self.name = storage.basename(path)
        self.notices: list[str] = []
        self.schema: list[Column] = []
        self.has_tags = columns.label is not None and (columns.lists or bool(options.label_separator))
        self.has_labels = columns.label is not None and not self.has_tags
        self.has_splits, self.has_landmarks = columns.split is not None, bool(columns.landmarks)
        self.attribute_names = columns.names(columns.attributes)
        self.has_groups = columns.group is not None
        others = [
            at
            for at in (*columns.kept, *columns.unused)
            if at not in (columns.group, columns.counter, columns.label)
        ]
        self._ids = [at for at in others if may_identify(columns.titles[at])][:_MOST_IDS]
        self.id_names = columns.names(self._ids)
        gives = (columns.split is None, columns.text is None, bool(columns.landmarks))
        numbers = frozenset(columns.names([*columns.attributes, *columns.kept]))
        self.kind = "labels" if columns.label is not None else (gives, numbers)
        self._split_names: dict[str, str] = {}
        if left := columns.names(columns.unused):
            remedy = f"--keep_columns {shlex.quote(','.join(left)) if len(left) < 5 else 'all'}"
            for flag, titles in _OTHER_USES.items():
                remedy += "".join(
                    [f", or {flag} {shlex.quote(one)}" for one in left if plain(one) in titles][:1]
                )
            self.unused = [Unused(f"column of {self.name}", len(left), left[0], remedy)]

    def names(self) -> Iterator[str]:
        at = self.columns.path
        return ("" if at is None else str(cells[at]) for _, cells in self.cells())

    def rows(self) -> Iterator[Row]:
        columns, label_of = self.columns, functools.lru_cache(1 << 16)(_label)
        answers = None if columns.split is None else SPLIT_QUESTIONS.get(plain(columns.titles[columns.split]))
        split_of = functools.lru_cache(1 << 10)(
            lambda cell: self._split_names.get(cell) or _split(str(cell), answers)
        )
        name, label, text, group = columns.path, columns.label, columns.text, columns.group
        kept = list(zip(columns.kept, self.schema, strict=False))
        for line, cells in self.cells():
            yield Row(
                line,
                "" if name is None else str(cells[name]),
                None if label is None or self.has_tags else label_of(cells[label]),
                self.split if columns.split is None else split_of(cells[columns.split]),
                [self._number(line, cells, at) for at in columns.attributes],
                [self._number(line, cells, at) for at in columns.landmarks],
                {column.name: typed.value_of(cells[at], column) for at, column in kept},
                None if text is None else "\n".join(typed.items_of(cells[text]) or ()) or _text(cells[text]),
                None if group is None else _group(cells[group]),
                self._tags(cells[label]) if label is not None and self.has_tags else (),
                [_group(cells[at]) for at in self._ids],
            )

    def cells(self) -> Iterator[Line]:
        """The rows that are about an image, each with a cell for every column."""
        width, name = len(self.columns.titles), self.columns.path
        opens_freely = 0 in (self.columns.text, *self.columns.kept) and name  # As with a hashtag.
        for line, cells in self.lines():
            if not isinstance(cells, typed.Cells) and (
                cells == self.header or (is_comment(cells) and not (opens_freely and len(cells) > 1))
            ):
                continue
            if len(cells) > (len(self.header) or width) and not self.path.lower().endswith(".lst"):
                raise UsageError(
                    f"{self.path}, line {line}: {len(cells)} cells, where the table has "
                    f"{len(self.header) or width} columns. Quote a cell that holds the delimiter, or give "
                    "--label_delimiter."
                )
            cells += [""] * (width - len(cells))
            if name is not None and is_total(cells[name]):
                continue
            if name is not None and not cells[name]:
                raise UsageError(f"{self.path}, line {line}: {self.columns.titles[name]} names no image.")
            yield line, cells

    def name_numbered_splits(self) -> None:
        """0, 1 and 2 are CelebA's splits, unless the title or a further number shows them to be folds."""
        at = self.columns.split
        if at is None or plain(title := self.columns.titles[at]) in SPLIT_QUESTIONS:
            return

        def numbers_in(rows: int | None) -> dict[str, int]:
            found = {str(cells[at]) for _, cells in itertools.islice(self.cells(), rows)}
            return {cell: label for cell in found if isinstance(label := as_label(cell), int) and label >= 0}

        if not numbers_in(GLANCE) and plain(title) not in FOLD_TITLES:
            return
        if not (numbers := numbers_in(None)):  # A table may be sorted by fold.
            return
        if re.search("fold|^cv", plain(title)) or max(numbers.values()) >= len(_NUMBERED_SPLITS):
            names = {cell: f"fold{number}" for cell, number in numbers.items()}
        else:
            names = {cell: _NUMBERED_SPLITS[number] for cell, number in numbers.items()}
        taken = first_of(
            [f"{cell} is {names[cell]}" for cell in sorted(sorted(numbers), key=numbers.__getitem__)], 3
        )
        self._split_names = names
        self.notices.append(
            f"{self.name}, {title}: {taken}. For other splits, write their names there, or give "
            "--split_column none."
        )

    def _tags(self, cell: str) -> list[str]:
        items = typed.items_of(cell)
        if items is None:
            items = cell.split(self.options.label_separator) if self.options.label_separator else [cell]
        return [str(label) for item in items if (label := as_label(item.strip())) is not None]

    def _number(self, line: int, cells: list[str], at: int) -> float:
        number = as_number(cells[at])
        if number is None:
            raise UsageError(
                f"{self.path}, line {line}: {cells[at]!r} in {self.columns.titles[at]} is not a number. "
                "Correct it, or choose the columns with --attribute_columns."
            )
        return number


def settle_types(tables: Sequence[Table]) -> None:
    """Fills each `schema` from all the rows. A title has one type in all the tables."""
    spoiled = {name for table in tables for name in _spoiled_attributes(table)}
    signs: dict[str, set[typed.Sign | None]] = defaultdict(set)
    for table in tables:
        columns = table.columns
        moved = [
            at for at, name in zip(columns.attributes, table.attribute_names, strict=True) if name in spoiled
        ]
        if moved and table.options.attribute_columns:
            table.notices.append(
                f"As an attribute, {columns.titles[moved[0]]} loses digits. --keep_columns stores it exactly."
            )
        elif moved:
            left = [at for at in columns.attributes if at not in moved]
            columns = table.columns = dataclasses.replace(columns, attributes=left, kept=columns.kept + moved)
            table.attribute_names = columns.names(left)
        places = [(at, signs[name]) for at, name in zip(columns.kept, columns.stored_names(), strict=True)]
        for _, cells in table.cells() if places else ():
            for at, seen in places:
                seen.add(typed.sign_of(cells[at]))
    for table in tables:
        names = table.columns.stored_names()
        table.schema = [typed.column_for(name, list(filter(None, signs[name]))) for name in names]


def _spoiled_attributes(table: Table) -> Iterator[str]:
    stream = (cells for _, cells in table.cells())
    while table.attribute_names and (rows := list(itertools.islice(stream, GLANCE))):
        by_column = list(zip(*rows, strict=False))
        for at, name in zip(table.columns.attributes, table.attribute_names, strict=True):
            if any(map(typed.is_spoiled_as_float, set(by_column[at]))):
                yield name


def _label(cell: str) -> int | str | None:
    return as_label(str(cell))


def _text(cell: str) -> str | None:
    return None if typed.items_of(cell) == [] else typed.value_of(cell, _TEXT)


def _group(cell: str) -> str | None:
    """`7` and `7.0` are one group, and `007` is another."""
    value = _label(typed.value_of(cell, _TEXT) or "")
    return None if value is None else str(value)


def _split(cell: str, answers: tuple[str, str] | None) -> str | None:
    """`Train` and `train` are one split. `answers` are those for no and yes, if the title is a question."""
    if answers and (truth := as_number(cell)) in (0, 1):
        return answers[bool(truth)]
    return None if is_blank(cell) else plain(cell) if is_split(plain(cell)) else cell
