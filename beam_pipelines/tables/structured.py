"""JSON and .npy label files, as rows of text under a header, so that one set of rules reads all tables."""

from __future__ import annotations

import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.labels import DATASET_JSON
from beam_pipelines.tables.cells import IMAGE_EXTENSION, is_image_name, is_prose
from beam_pipelines.tables.text import GLANCE, Line, Lines, open_text
from beam_pipelines.tables.typed import Cells, as_cell

Spreads = Callable[[str], bool]
"""Says by its title whether a list of numbers becomes a column for each."""


def npy_lines(path: str) -> Iterator[Line]:
    """A row for each sample: a label, a one-hot row, or attributes."""
    try:
        array = storage.load_array(path)
    except storage.StoreError:
        raise
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path} is not a plain array of labels: {error}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufSU" or not array.size:
        raise UsageError(f"{path} holds {array.dtype} {array.shape}, not a label or a row for each sample.")
    array = array.reshape(len(array), -1)
    if array.shape[1] > 1 and array.dtype.kind in "biuf" and _is_one_hot(array):
        array = array.argmax(axis=1)[:, None]
    yield 0, ["label"] if array.shape[1] == 1 else _numbered(array.shape[1])
    for start in range(0, len(array), 4096):
        for number, row in enumerate(array[start : start + 4096].tolist(), start + 1):
            yield number, Cells(as_cell(_decoded(value)) for value in row)


def json_lines(path: str, encoding: str, spreads: Spreads) -> Lines:
    """A file with an object on each line is streamed. Any other is held whole."""

    def records() -> Iterator[dict[str, Any]]:
        with open_text(path, encoding) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    if not isinstance(record := _parse(line, f"{path}, line {number},"), dict):
                        raise UsageError(f"{path}, line {number}: expected an object, as on the first line.")
                    yield record

    with open_text(path, encoding) as file:
        first = list(itertools.islice(filter(str.strip, file), 2))
        if len(first) == 2 and all(re.fullmatch(r"\s*\{.*\}\s*", line) for line in first):
            return _record_lines(records, spreads)
        if (
            len(first) == 1
            and ".jsonl" in path.lower()
            and re.search(IMAGE_EXTENSION + r'"\s*[,}]', first[0])
        ):
            return _record_lines(records, spreads)
        return document_lines("".join(first) + file.read(), path, spreads)


def dataset_json(path: str) -> bytes | None:
    """The `dataset.json` at the root of a zip; None if it has none, or is no sound zip."""
    try:
        with storage.open_read(path) as file, zipfile.ZipFile(file) as archive:
            return archive.read(DATASET_JSON)
    except (KeyError, zipfile.BadZipFile, RuntimeError):
        return None


def _parse(text: str | bytes, path: str) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError) as error:
        try:
            return [json.loads(line) for line in text.splitlines() if line.strip()]
        except RecursionError:
            raise UsageError(f"{path} is nested too deeply to be a table of labels.") from None
        except ValueError:
            raise UsageError(f"{path} is not valid JSON: {error}.") from None


def document_lines(content: str | bytes, path: str, spreads: Spreads) -> Lines:
    document = _parse(content, path)
    rows = document.get("labels", document) if isinstance(document, dict) else document
    if isinstance(rows, dict) and _lists_names_by_class(rows):
        rows = [(name, label) for label, names in rows.items() for name in names]
    elif isinstance(rows, dict) and rows and all(isinstance(row, dict) for row in rows.values()):
        rows = [{"path": name} | row for name, row in rows.items()] if all(map(is_image_name, rows)) else 0
    elif isinstance(rows, dict):
        rows = list(rows.items())
    if rows is None or rows == []:
        raise UsageError(f"{path} lists no labels. Leave it out, and give --no_labels.")
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        records = rows
    elif isinstance(rows, list) and all(map(_is_pair, rows)):
        values = [value for _, value in rows[:GLANCE]]
        is_text = all(isinstance(value, str) for value in values) and is_prose(values)
        records = [{"path": name, "text" if is_text else "label": value} for name, value in rows]
    else:
        raise UsageError(
            f"{path}: expected [name, label] pairs, names with their labels, or a list of objects. "
            "If it holds boxes, give it as --annotations."
        )
    return _record_lines(lambda: records, spreads)


def _record_lines(records: Callable[[], Iterable[dict[str, Any]]], spreads: Spreads) -> Lines:
    header = list(dict.fromkeys(title for record in records() for title in _flat(record, spreads)))

    def lines() -> Iterator[Line]:
        yield 0, header
        for number, record in enumerate(records(), 1):
            yield number, Cells(map(as_cell, map(_flat(record, spreads).get, header)))

    return lines


def _lists_names_by_class(lists: dict[str, Any]) -> bool:
    """As Food-101 does. Tags that images share would repeat."""
    if any(is_image_name(key) or not isinstance(names, list) for key, names in lists.items()):
        return False
    names = [name for names in lists.values() for name in names]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _is_pair(row: Any) -> bool:
    if not isinstance(row, list | tuple) or len(row) != 2:
        return False
    values = row[1] if isinstance(row[1], list) else [row[1]]
    return isinstance(row[0], str | int) and not any(isinstance(value, dict | list) for value in values)


def _flat(record: dict[str, Any], spreads: Spreads) -> dict[str, Any]:
    """A vector becomes a column for each of its elements."""
    flat: dict[str, Any] = {}
    for title, value in record.items():
        if isinstance(value, list) and value and all(map(_is_number, value)) and spreads(title):
            flat.update((f"{title}[{place}]", element) for place, element in enumerate(value))
        else:
            flat[title] = value
    return flat


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | None)


def _numbered(count: int) -> list[str]:
    return [f"label[{place}]" for place in range(count)]


def _decoded(value: Any) -> Any:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def _is_one_hot(array: np.ndarray) -> bool:
    return bool(np.all(np.count_nonzero(array, axis=1) == 1) and np.all(array.max(axis=1) == 1))
