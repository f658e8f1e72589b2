"""Label files in JSON and JSON Lines."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from beam_pipelines.errors import UsageError
from beam_pipelines.meaning.cells import IMAGE_EXTENSION, is_image_name, is_prose
from beam_pipelines.tables.files import line_blocks, text_blocks
from beam_pipelines.tables.sheet import LINE, Reading, Sheet, batches_of
from beam_pipelines.tables.spool import Spool

_PLAIN_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TWO_OBJECTS = re.compile(r"\s*\{.*\}[ \t]*\n\s*[\[{]")
_ONE_RECORD = re.compile(rf'\s*\{{.*{IMAGE_EXTENSION}"\s*[,}}]')


def read_json(path: str, reading: Reading) -> Sheet:
    """A file with an object on each line is streamed. Any other is held whole."""
    blocks = text_blocks(path, reading)
    start = "".join(itertools.islice(blocks, 5))
    if _TWO_OBJECTS.match(start) or (".jsonl" in path.lower() and _ONE_RECORD.match(start)):
        return Sheet(path, Spool(reading.folder, _json_lines(path, reading)))
    return Sheet(
        path, Spool(reading.folder, batches_of(_records(_parse(start + "".join(blocks), path), path)))
    )


def _json_lines(path: str, reading: Reading) -> Iterator[pa.Table]:
    first = 1
    for block in line_blocks(path, reading):
        if (flat := _flat_records(block)) is not None:
            yield flat.append_column(LINE, pa.array(np.arange(first, first + len(flat))))
        else:
            lines = ((number, line) for number, line in enumerate(block.split("\n"), first) if line.strip())
            yield from batches_of((_record(line, f"{path}, line {number},") for number, line in lines), first)
        first += block.count("\n")


def _flat_records(block: str) -> pa.Table | None:
    """Arrow reads the lines if all have the plain fields of the first. It would take dates for times."""
    with contextlib.suppress(AttributeError, KeyError, RecursionError, ValueError, pa.ArrowException):
        fields = json.loads(block[: block.index("\n")]).items()
        schema = pa.schema([(title, _PLAIN_TYPES[type(value)]) for title, value in fields])
        return pyarrow.json.read_json(
            pa.BufferReader(data := block.encode()),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    return None


def _record(line: str, place: str) -> dict[str, Any]:
    if not isinstance(record := _parse(line, place), dict):
        raise UsageError(f"{place} holds no object, as the first line does.")
    return record


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise UsageError(f"{place} is nested too deeply to be a table of labels.") from None
    except ValueError as error:
        raise UsageError(f"{place} is not valid JSON: {error}.") from None


def _records(document: Any, path: str) -> list[dict[str, Any]]:
    rows = document.get("labels", document) if isinstance(document, dict) else document
    if isinstance(rows, dict) and _lists_names_by_class(rows):
        rows = [(name, label) for label, names in rows.items() for name in names]
    elif isinstance(rows, dict) and rows and all(isinstance(row, dict) for row in rows.values()):
        rows = [{"path": name} | row for name, row in rows.items()] if all(map(is_image_name, rows)) else 0
    elif isinstance(rows, dict):
        rows = list(rows.items())
    if rows is None or rows == []:
        raise UsageError(f"{path} lists no labels. Leave it out.")
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        return rows
    if isinstance(rows, list) and all(map(_is_pair, rows)):
        values = [value for _, value in rows[:1000]]
        is_text = all(isinstance(value, str) for value in values) and is_prose(values)
        return [{"path": name, "text" if is_text else "label": value} for name, value in rows]
    raise UsageError(
        f"{path}: expected [name, label] pairs, names with their labels, or a list of objects. "
        "If it holds boxes, give it as --annotations."
    )


def _lists_names_by_class(lists: dict[str, Any]) -> bool:
    """Food-101 has such a file. Lists of tags would have some tag twice."""
    if any(is_image_name(key) or not isinstance(names, list) for key, names in lists.items()):
        return False
    names = [name for names in lists.values() for name in names]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _is_pair(row: Any) -> bool:
    if not isinstance(row, list | tuple) or len(row) != 2:
        return False
    values = row[1] if isinstance(row[1], list) else [row[1]]
    return isinstance(row[0], str | int) and not any(isinstance(value, dict | list) for value in values)
