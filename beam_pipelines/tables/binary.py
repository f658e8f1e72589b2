"""Label files that only their own libraries read: Parquet, workbooks and MATLAB's."""

from __future__ import annotations

import contextlib
import importlib
import io
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.tables.text import GLANCE, Line, Lines
from beam_pipelines.tables.typed import Cells, as_cell
from beam_pipelines.wording import first_of

_ID_LISTS = {"trnid": "train", "valid": "validation", "tstid": "test"}


def parquet_lines(path: str) -> Iterator[Line]:
    import pyarrow.parquet

    with _refusing_damage(path, "Parquet"), storage.open_read(path) as file:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        # pandas stores its index under a name of its own.
        titles = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        titles = table.schema_arrow.names if len(titles) < 2 else titles
        yield 0, titles
        batches = table.iter_batches(GLANCE, columns=titles, use_threads=False)
        rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
        for number, row in enumerate(itertools.chain.from_iterable(rows), 1):
            yield number, Cells(map(as_cell, row))


def workbook_lines(path: str) -> tuple[Lines, list[str]]:
    """The first sheet that holds anything, and a notice about any others."""
    openpyxl = _library("openpyxl", "xlsx", path)
    with _refusing_damage(path, "a workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About styles and other things that hold no values.
        book = openpyxl.load_workbook(io.BytesIO(storage.read(path)), read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if next(_sheet_lines(sheet), None)]
        lines = list(_sheet_lines(sheets[0])) if sheets else []
    others = first_of([sheet.title for sheet in sheets[1:]])
    notices = (
        [f"Read the sheet {sheets[0].title} of {storage.basename(path)}, and not {others}."] if others else []
    )
    return lambda: ((number, list(cells)) for number, cells in lines), notices


def _sheet_lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs state a size that is too small.
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        # Text is judged as in a CSV, because people type numbers into cells that are formatted as text.
        cells = [value.strip() if isinstance(value, str) else as_cell(value) for value in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def matlab_lines(path: str) -> Lines:
    """Vectors of one length are columns, and so are the fields of an array of structs."""
    loadmat = _library("scipy.io", "matlab", path).loadmat
    if storage.read_range(path, 0, 10) == b"MATLAB 7.3":
        raise UsageError(f"{path} is of version 7.3. Save a label file with -v7, or as CSV.")
    with _refusing_damage(path, "a MATLAB file"):
        found = loadmat(io.BytesIO(storage.read(path)), simplify_cells=True)
    columns = dict(
        itertools.chain(*(_vectors(*each) for each in found.items() if not each[0].startswith("__")))
    )
    if set(columns) == set(_ID_LISTS):
        columns = {"split": _splits_by_number(path, columns)}
    if not columns:
        raise UsageError(f"{path} holds no vector of labels.")
    # A shorter vector, such as the names of the classes, is about something else.
    length = max(map(len, columns.values()))
    columns = {title: values for title, values in columns.items() if len(values) == length}
    rows = [list(map(as_cell, row)) for row in zip(*columns.values(), strict=True)]
    return lambda: enumerate(map(Cells, [list(columns), *rows]))


def _vectors(name: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _vectors(field, inner)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        yield from ((field, [_whole(item.get(field)) for item in value]) for field in value[0])
    elif isinstance(value, np.ndarray) and value.ndim == 2:
        rows = value.T if value.shape[0] > value.shape[1] else value
        yield from ((f"{name}[{at}]", list(map(_whole, row))) for at, row in enumerate(rows))
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        yield name, list(map(_whole, value))
    elif not isinstance(value, np.ndarray):
        yield name, [_whole(value)]


def _whole(value: Any) -> Any:
    """MATLAB's numbers are floats, and its blank is an empty array."""
    if isinstance(value, np.ndarray) and not value.size:
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _splits_by_number(path: str, lists: dict[str, list[Any]]) -> list[str]:
    """Oxford Flowers' `setid.mat` lists the numbers of each split's images, from 1."""
    splits = {str(number): _ID_LISTS[name] for name, numbers in lists.items() for number in numbers}
    numbers = list(map(str, range(1, sum(map(len, lists.values())) + 1)))
    if set(splits) != set(numbers):
        raise UsageError(f"{path}: its lists do not hold each number from 1 to {len(numbers):,} once.")
    return [splits[number] for number in numbers]


def _library(name: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UsageError(
            f"To read {path}, install the extra: pip install 'beam-pipelines[{extra}]'"
        ) from None


@contextlib.contextmanager
def _refusing_damage(path: str, what: str) -> Iterator[None]:
    try:
        yield
    except (storage.StoreError, MemoryError):
        raise
    except Exception as error:  # These libraries raise nearly every kind.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(f"{path} cannot be read as {what}: {reason}. Copy or save it again.") from None
