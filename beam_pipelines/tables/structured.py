"""JSON and .npy label files, as rows of text under a header, so that one set of rules reads all tables."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.labels import DATASET_JSON
from beam_pipelines.tables.text import Line, open_text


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
            yield number, list(map(_cell, row))


def json_lines(path: str, encoding: str) -> Iterator[Line]:
    with open_text(path, encoding) as file:
        return _document_lines(_parse(file.read(), path), path)


def zip_lines(path: str) -> Iterator[Line]:
    return _document_lines(_parse(dataset_json(path) or b"", path), path)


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


def _document_lines(document: Any, path: str) -> Iterator[Line]:
    rows = document.get("labels", document) if isinstance(document, dict) else document
    if isinstance(rows, dict):
        rows = list(rows.items())
    if rows is None or rows == []:
        raise UsageError(f"{path} lists no labels. Leave it out, and give --no_labels.")
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        records = rows
    elif isinstance(rows, list) and all(map(_is_pair, rows)):
        records = [{"path": name, "label": label} for name, label in rows]
    else:
        raise UsageError(
            f"{path}: expected [name, label] pairs, names with their labels, or a list of objects."
        )
    records = list(map(_flat, records))
    header = list(dict.fromkeys(title for record in records for title in record))
    yield 0, header
    for number, record in enumerate(records, 1):
        yield number, [_cell(record.get(title)) for title in header]


def _is_pair(row: Any) -> bool:
    if not isinstance(row, list | tuple) or len(row) != 2:
        return False
    values = row[1] if isinstance(row[1], list) else [row[1]]
    return isinstance(row[0], str | int) and not any(isinstance(value, dict | list) for value in values)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """A vector becomes a column for each of its elements."""
    flat: dict[str, Any] = {}
    for title, value in record.items():
        if isinstance(value, list):
            flat.update((f"{title}[{place}]", element) for place, element in enumerate(value))
        else:
            flat[title] = value
    return flat


def _numbered(count: int) -> list[str]:
    return [f"label[{place}]" for place in range(count)]


def _is_one_hot(array: np.ndarray) -> bool:
    return bool(np.all(np.count_nonzero(array, axis=1) == 1) and np.all(array.max(axis=1) == 1))


def _cell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
