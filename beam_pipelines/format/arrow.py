"""Between Python's values and Arrow's, and between Arrow's tables and bytes.

Several numbers are a list, and further axes are lists of a fixed size. So a type tells its column's shape.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipelines.format.column import Column
from beam_pipelines.format.example import utf8
from beam_pipelines.format.text import stored_text

_LISTS = (list, tuple, np.ndarray)
_MOST_AXES = 3


def texts(values: Sequence[str | None]) -> pa.Array:
    """A file name that is not UTF-8 keeps its bytes, and `to_list` gives it back."""
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        return pa.array([value and utf8(value) for value in values], pa.binary()).view(pa.string())


def nested(numbers: np.ndarray) -> pa.Array:
    """An item for each entry on the first axis."""
    array = pa.array(numbers.reshape(-1))
    for size in numbers.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def lists(items: pa.Array, lengths: Any, absent: Any = None) -> pa.Array:
    """Cuts `items` into lists of these lengths. `absent` is a mask of those that are null."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=None if absent is None else pa.array(absent))


def column_of(values: Sequence[Any]) -> pa.Array:
    """The values in the one type that holds them all. Mixed and nested values become text."""
    kinds = set(map(type, values)) - {type(None)}
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        if kinds == {bytes} or all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
            return pa.array(values, from_pandas=True)
        if kinds & set(_LISTS):  # Some formats do not tell a value from a list of one.
            return _lists_of(
                [value if value is None or isinstance(value, _LISTS) else [value] for value in values]
            )
    return texts(values if kinds == {str} else list(map(as_cell, values)))


def as_cell(value: Any) -> str | None:
    """The text of a value in a column of texts."""
    if value is None or isinstance(value, str | bytes):
        return None if value is None else stored_text(value)
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(
            value, ensure_ascii=False, default=lambda item: getattr(item, "tolist", item.__str__)()
        )
    return None if value != value else str(int(value) if isinstance(value, bool) else value)


def _lists_of(values: Sequence[Any]) -> pa.Array:
    filled = [value for value in values if value is not None and len(value)]
    if filled and isinstance(filled[0][0], str | bytes):
        items = column_of([item for value in filled for item in value])
    elif arrays := filled or [value for value in values if isinstance(value, np.ndarray)]:
        are_lists = all(type(value) is list for value in arrays)  # An array for each would take longer.
        numbers = np.array(list(itertools.chain(*arrays))) if are_lists else np.concatenate(arrays)
        if numbers.ndim > _MOST_AXES or 0 in numbers.shape[1:] or numbers.dtype.kind not in "biufO":
            raise ValueError
        items = nested(numbers.astype(float) if numbers.dtype.hasobject else numbers)
    else:
        items = pa.nulls(0)
    lengths = [0 if value is None else len(value) for value in values]
    return lists(items, lengths, [value is None for value in values])


def whole(column: Any) -> pa.Array:
    """A column of a table as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_numpy(column: Any) -> np.ndarray:
    """The reverse of `nested`. Among numbers, a null becomes NaN."""
    array, shape = whole(column), [len(column)]
    while pa.types.is_fixed_size_list(array.type):
        shape.append(array.type.list_size)
        array = array.flatten()
    return array.to_numpy(zero_copy_only=False).reshape(shape)


def lengths_of(column: Any) -> np.ndarray:
    lengths = whole(column).value_lengths()
    return to_numpy(lengths.fill_null(0) if lengths.null_count else lengths)


def to_list(column: Any) -> list[Any]:
    """The reverse of `column_of`. A list of numbers comes back as a NumPy array."""
    array = whole(column)
    if array.null_count == len(array):
        return [None] * len(array)
    if pa.types.is_list(array.type):
        inner = array.flatten()
        items = to_numpy(inner).copy() if _kind(inner.type) in ("int64", "float") else to_list(inner)
        ends = itertools.pairwise([0, *np.cumsum(lengths_of(array)).tolist()])
        present = to_numpy(array.is_valid()).tolist() if array.null_count else [True] * len(array)
        return [items[start:stop] if has else None for (start, stop), has in zip(ends, present, strict=True)]
    if pa.types.is_fixed_size_list(array.type):
        return array.to_pylist()
    if pa.types.is_string(array.type):
        with contextlib.suppress(pa.ArrowException, UnicodeError):
            return to_numpy(array).tolist()
        data = to_numpy(array.view(pa.binary())).tolist()
        return [None if value is None else value.decode("utf-8", "surrogateescape") for value in data]
    return array.to_pylist() if array.null_count else to_numpy(array).tolist()


def described(name: str, type: pa.DataType) -> Column:
    """What a manifest says about a column of this type."""
    shape = []
    while hasattr(type, "value_type"):
        shape.append(getattr(type, "list_size", -1))
        type = type.value_type
    return Column(name, _kind(type), tuple(shape))


def _kind(type: pa.DataType) -> str:
    if hasattr(type, "value_type"):
        return _kind(type.value_type)
    if pa.types.is_integer(type) or pa.types.is_boolean(type):
        return "int64"
    return "float" if pa.types.is_floating(type) else "bytes" if pa.types.is_binary(type) else "text"


def to_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_table(table)
    return sink.getvalue()


def from_bytes(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
