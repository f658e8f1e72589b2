"""A label file of any format, as a stream of rows."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.sources.labels import DATASET_JSON, stylegan_labels
from beam_pipelines.sources.splits import is_split, split_in
from beam_pipelines.tables import structured, text
from beam_pipelines.tables.cells import as_label, as_number, is_blank, plain
from beam_pipelines.tables.columns import Columns, find_columns, place_of
from beam_pipelines.tables.header import SPLIT_QUESTIONS, find_header, is_comment
from beam_pipelines.wording import first_of, suggestion

_TOTALS = ("Total", "TOTAL", "Grand Total", "Sum")
_NUMBERED_SPLITS = ("train", "validation", "test")


class Row(NamedTuple):
    line: int
    name: str
    label: int | str | None
    split: str | None
    attributes: list[float]
    landmarks: list[float]


@dataclass(frozen=True)
class Table:
    """Holds no rows: each pass reads the file again."""

    path: str
    lines: Callable[[], Iterator[text.Line]]
    header: list[str]
    skip: int
    columns: Columns
    notices: list[str]
    order: str | None
    """As --label_order gives it."""
    split: str | None = None
    """That of all its rows, where the file is one of several lists that are named after their splits."""
    split_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What the numbers in the column of splits stand for."""

    def names(self) -> Iterator[str]:
        """The `name` of each of `rows`, found more quickly."""
        at = self.columns.path
        return ("" if at is None else cells[at] for _, cells in self._cells())

    def rows(self) -> Iterator[Row]:
        columns, label_of = self.columns, functools.lru_cache(1 << 16)(as_label)
        answers = None if columns.split is None else SPLIT_QUESTIONS.get(plain(columns.titles[columns.split]))
        split_of = functools.lru_cache(1 << 10)(
            lambda cell: self.split_names.get(cell) or _split(cell, answers)
        )
        for line, cells in self._cells():
            yield Row(
                line,
                "" if columns.path is None else cells[columns.path],
                None if columns.label is None else label_of(cells[columns.label]),
                self.split if columns.split is None else split_of(cells[columns.split]),
                [self._number(line, cells, at) for at in columns.attributes],
                [self._number(line, cells, at) for at in columns.landmarks],
            )

    def _cells(self) -> Iterator[text.Line]:
        width, name = len(self.columns.titles), self.columns.path
        for line, cells in itertools.islice(self.lines(), self.skip, None):
            if cells == self.header or (cells and is_comment(cells)):
                continue
            if len(cells) > (len(self.header) or width) and not self.path.lower().endswith(".lst"):
                raise UsageError(
                    f"{self.path}, line {line}: {len(cells)} cells, where the table has "
                    f"{len(self.header) or width} columns. Quote a cell that holds the delimiter, or give "
                    "--label_delimiter."
                )
            cells += [""] * (width - len(cells))
            if name is not None and cells[name].rstrip(":") in _TOTALS:
                continue
            if name is not None and not cells[name]:
                raise UsageError(f"{self.path}, line {line}: {self.columns.titles[name]} names no image.")
            yield line, cells

    def _number(self, line: int, cells: list[str], at: int) -> float:
        number = as_number(cells[at])
        if number is None:
            raise UsageError(
                f"{self.path}, line {line}: {cells[at]!r} in {self.columns.titles[at]} is not a number. "
                "Correct it, or choose the columns with --attribute_columns."
            )
        return number


def open_tables(paths: Sequence[str], options: LabelOptions) -> list[Table]:
    """Reads the first rows of each file, and refuses what cannot be used."""
    tables = [_open_table(path, options) for path in paths]
    titles = [title for table in tables for title in table.columns.titles]
    for flag, name in options.named_columns():
        if all(place_of(name, table.columns.titles) is None for table in tables):
            hint = suggestion(name, titles) or f" There are: {', '.join(titles[:12])}."
            raise UsageError(f"--{flag} {name}: there is no such column in {' or '.join(paths)}.{hint}")
    return _with_splits_from_names(tables)


def read_class_names(path: str, encoding: str | None) -> list[str]:
    """One name a line, in the order of the ids."""
    _require_file(path)
    with text.open_text(path, text.find_encoding(path, encoding)) as file:
        names = [
            str(as_label(line) if as_number(line) is None else line) for line in map(str.strip, file) if line
        ]
    if not names:
        raise UsageError(f"{path} lists no classes. Write one name a line.")
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise UsageError(f"{path} lists the class {name!r} twice.")
        seen.add(name)
    return names


def own_label_file(path: str) -> str | None:
    """The label file that a StyleGAN folder or zip carries, if it lists any labels."""
    inside = storage.join(path, DATASET_JSON)
    if storage.is_dir(path) and storage.exists(inside):
        found, content = inside, storage.read(inside)
    elif path.lower().endswith(".zip") and storage.exists(path) and not storage.is_dir(path):
        found, content = path, structured.dataset_json(path) or b""
    else:
        return None
    return found if stylegan_labels(path, content) else None


def _with_splits_from_names(tables: list[Table]) -> list[Table]:
    """A lone `train.csv` says nothing, but beside `val.csv` it does."""
    splits = [
        split_in(storage.basename(table.path)) if table.columns.split is None else None for table in tables
    ]
    if len({split.lower() for split in splits if split}) < 2:
        return tables
    return [
        dataclasses.replace(table, split=split and split.lower())
        for table, split in zip(tables, splits, strict=True)
    ]


def _open_table(path: str, options: LabelOptions) -> Table:
    _require_file(path)
    lines, notices, headed = _reader(path, options)
    glance = list(itertools.islice(lines(), text.GLANCE))
    named = [name for _, name in options.named_columns() if not name.isdecimal()]
    header, skip = ([], 0) if not glance else (glance[0][1], 1) if headed else find_header(glance, named)
    rows = [cells for _, cells in glance[skip:] if cells != header and not is_comment(cells)]
    if not rows:
        raise UsageError(f"{path} has no rows.")
    if header and all(len(cells) == len(header) + 1 for cells in rows) and rows[0][0] in ("0", "1"):
        header = ["", *header]  # R numbers the rows, and gives that column no title.
    columns = find_columns(path, header, rows, options)
    notices.append(f"{storage.basename(path)}: {columns.describe()}.")
    table = Table(path, lines, header, skip, columns, notices, options.label_order)
    for _ in itertools.islice(table.rows(), text.GLANCE):
        pass
    return _with_numbered_splits(table)


def _with_numbered_splits(table: Table) -> Table:
    """0, 1 and 2 are CelebA's three splits, unless the title or a further number shows them to be folds."""
    at = table.columns.split
    if at is None or plain(title := table.columns.titles[at]) in SPLIT_QUESTIONS:
        return table

    def numbers_in(rows: int | None) -> dict[str, int]:
        found = {cells[at] for _, cells in itertools.islice(table._cells(), rows)}
        return {cell: label for cell in found if isinstance(label := as_label(cell), int) and label >= 0}

    if not numbers_in(text.GLANCE):
        return table
    numbers = numbers_in(None)  # A table may be sorted by fold.
    if re.search("fold|^cv", plain(title)) or max(numbers.values()) >= len(_NUMBERED_SPLITS):
        names = {cell: f"fold{number}" for cell, number in numbers.items()}
    else:
        names = {cell: _NUMBERED_SPLITS[number] for cell, number in numbers.items()}
    taken = first_of([f"{cell} is {names[cell]}" for cell in sorted(numbers, key=numbers.__getitem__)], 3)
    notice = f"{storage.basename(table.path)}, {title}: {taken}. For other splits, write their names there."
    return dataclasses.replace(table, split_names=names, notices=[*table.notices, notice])


def _reader(path: str, options: LabelOptions) -> tuple[Callable[[], Iterator[text.Line]], list[str], bool]:
    """What reads the lines, any notices, and whether the first line is sure to be the header."""
    if storage.read_range(path, 0, 6) == b"\x93NUMPY":
        return functools.partial(structured.npy_lines, path), [], True
    if path.lower().endswith(".zip") and structured.dataset_json(path):
        return functools.partial(structured.zip_lines, path), [], True
    encoding = text.find_encoding(path, options.label_encoding)
    notices = []
    if encoding == text.GUESSED_ENCODING and not options.label_encoding:
        notices.append(f"{path} is not UTF-8, and was read as Windows-1252. --label_encoding changes that.")
    if path.lower().endswith((".json", ".jsonl", ".ndjson")):
        return functools.partial(structured.json_lines, path, encoding), notices, True
    delimiter = options.label_delimiter or text.find_delimiter(path, encoding)
    return functools.partial(text.read_lines, path, encoding, delimiter), notices, False


def _require_file(path: str) -> None:
    if not storage.exists(path) or storage.is_dir(path):
        raise UsageError(f"There is no file {path}.")


def _split(cell: str, answers: tuple[str, str] | None) -> str | None:
    """`Train` and `train` are one split. `answers` are those for no and yes, if the title is a question."""
    if answers and (truth := as_number(cell)) in (0, 1):
        return answers[bool(truth)]
    return None if is_blank(cell) else plain(cell) if is_split(plain(cell)) else cell
