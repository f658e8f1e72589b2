"""Opening label files of any format."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import GUESSED_ENCODING
from beam_pipelines.options.labels import ALL, ROLE_FLAGS, LabelOptions
from beam_pipelines.sources.labels import DATASET_JSON, METADATA, stylegan_labels
from beam_pipelines.sources.splits import split_in
from beam_pipelines.tables import binary, structured, text
from beam_pipelines.tables.cells import as_label, as_number, plain
from beam_pipelines.tables.columns import find_columns, place_of
from beam_pipelines.tables.header import find_header, is_comment
from beam_pipelines.tables.joined import Joined
from beam_pipelines.tables.label_table import Table
from beam_pipelines.tables.matching import Names
from beam_pipelines.wording import first_of, suggestion

_ID_PATHS, _ID_SPLITS = "images.txt", "train_test_split.txt"


def open_tables(paths: Sequence[str], options: LabelOptions) -> list[Table]:
    """Reads the first rows of each file, and refuses what cannot be used."""
    tables = [open_table(path, options) for path in paths]
    if options.label_file:  # The other flags may name a source's own fields, which only its scan shows.
        require_columns(tables, options, flags=ROLE_FLAGS)
    _name_splits(tables)
    return tables


def require_columns(
    tables: Sequence[Table], options: LabelOptions, *, flags: Collection[str] = (), stored: Sequence[str] = ()
) -> None:
    """Refuses a flag, or one of `flags`, that names no column. Sources keep the `stored` by themselves."""
    titles = [title for table in tables for title in table.columns.titles]
    for flag, name in options.named_columns():
        if (flags and flag not in flags) or (flag == "keep_columns" and name in stored):
            continue
        if not tables:
            raise UsageError(f"--{flag} {name}: the input has no columns, and no --label_file is given.")
        if all(place_of(name, table.columns.titles) is None for table in tables):
            hint = suggestion(name, titles) or f" There are: {first_of(titles, 12)}."
            places = " or ".join(table.path for table in tables)
            raise UsageError(f"--{flag} {name}: there is no such column in {places}.{hint}")
    if options.label_separator and not flags and not any(table.has_tags for table in tables):
        raise UsageError("--label_separator divides the cells of a column of labels. Give --label_column.")


def names_by_id(table: Table, tables: Sequence[Joined]) -> tuple[str, Names] | None:
    """For a list that names its images by ids, the file that gives those their paths, and each row's path."""
    assert table.columns.path is not None
    title = table.columns.titles[table.columns.path]
    others = [other for other in tables if isinstance(other, Table) and other is not table]
    if not table.header or table.name == _ID_SPLITS:
        title = "column 1"
        if storage.exists(beside := storage.join(storage.parent(table.path) or ".", _ID_PATHS)):
            others.append(open_table(beside, LabelOptions(label_encoding=table.options.label_encoding)))
    for other in others:
        at, name = place_of(title, other.columns.titles), other.columns.path
        if name is not None and at not in (None, name) and (other.header or at == other.columns.counter):
            paths = {str(cells[at or 0]): str(cells[name]) for _, cells in other.cells()}
            if any(id in paths for id in table.names()):
                return other.name, lambda: (paths.get(id, f"id {id}") for id in table.names())  # noqa: B023
    return None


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


def _name_splits(tables: list[Table]) -> None:
    """A lone `train.csv` says nothing, but beside `val.csv` it does."""
    names = ["" if table.has_splits else table.name for table in tables]
    splits = [(split_in(name) or "").lower() for name in names]
    if not any(split.startswith(("train", "val")) for split in splits):
        splits = [
            "train" if "trainval" in plain(name) else split for name, split in zip(names, splits, strict=True)
        ]
    if len(set(filter(None, splits))) > 1:
        for table, split in zip(tables, splits, strict=True):
            table.split = split or None


def open_table(path: str, options: LabelOptions) -> Table:
    _require_file(path)
    name = storage.basename(path)
    asked = bool(options.label_file) or name not in METADATA
    lines, notices, headed = _reader(path, options, vectors=asked)
    glance = list(itertools.islice(lines(), text.GLANCE))
    named = [name for _, name in options.named_columns() if not name.isdecimal()]
    header, skip = ([], 0) if not glance else (glance[0][1], 1) if headed else find_header(glance, named)
    rows = [cells for _, cells in glance[skip:] if headed or (cells != header and not is_comment(cells))]
    if not rows:
        raise UsageError(f"{path} has no rows.")
    if header and all(len(cells) == len(header) + 1 for cells in rows) and rows[0][0] in ("0", "1"):
        header = ["", *header]  # R numbers the rows, and gives that column no title.
    if not header and name == _ID_SPLITS and {cells[-1] for cells in rows} <= {"0", "1"}:
        header = ["id", "is_training_image"]  # As the read-mes of CUB and NABirds have it.
    columns = find_columns(path, header, rows, options, asked=asked)
    table = Table(path, lambda: itertools.islice(lines(), skip, None), header, columns, options)
    table.notices += notices
    if not asked:  # It adds to what the input gives, and takes nothing away.
        table.default, table.strict = {}, False
    for _ in itertools.islice(table.rows(), text.GLANCE):
        pass
    table.name_numbered_splits()
    return table


def _reader(
    path: str, options: LabelOptions, *, vectors: bool
) -> tuple[Callable[[], Iterator[text.Line]], list[str], bool]:
    """What reads the lines, any notices, and whether the first line is sure to be the header."""
    start, name = storage.read_range(path, 0, 6), path.lower().removesuffix(".gz")
    whole = {name for _, name in options.named_columns()}

    def spreads(title: str) -> bool:
        """Whether a list of numbers in JSON is a column for each, and so gives attributes."""
        return vectors and not (title in whole or ALL in options.keep_columns or options.label_separator)

    if start == b"\x93NUMPY":
        return functools.partial(structured.npy_lines, path), [], True
    if start.startswith(b"PAR1"):
        return functools.partial(binary.parquet_lines, path), [], True
    if start == b"MATLAB":
        return binary.matlab_lines(path), [], True
    if name.endswith((".xlsx", ".xlsm")) and start.startswith(b"PK"):
        return *binary.workbook_lines(path), False
    if name.endswith(".zip") and (content := structured.dataset_json(path)):
        return structured.document_lines(content, path, spreads), [], True
    encoding = text.find_encoding(path, options.label_encoding)
    notices = []
    if encoding == GUESSED_ENCODING and not options.label_encoding:
        notices.append(f"{path} is not UTF-8, and was read as Windows-1252. --label_encoding changes that.")
    if name.endswith((".json", ".jsonl", ".ndjson")):
        return structured.json_lines(path, encoding, spreads), notices, True
    delimiter = options.label_delimiter or text.find_delimiter(path, encoding)
    return functools.partial(text.read_lines, path, encoding, delimiter), notices, False


def _require_file(path: str) -> None:
    if not storage.exists(path) or storage.is_dir(path):
        raise UsageError(f"There is no file {path}.")
