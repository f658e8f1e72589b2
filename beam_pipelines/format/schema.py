"""Columns: the named, typed values that a record holds beside its image. The manifest's `schema` lists them.

A value is an int, a float, a text or bytes; an array of numbers; or a list of texts or of bytes. A blank is
no value: its name is absent from a record's columns, and its feature from the record. An empty list is a
value, but says nothing of its column's kind.
"""

from __future__ import annotations

import base64
import dataclasses
import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import IMAGE, Column, feature_name
from beam_pipelines.format.example import (
    bytes_list_feature,
    empty_feature,
    float_feature,
    int_list_feature,
    utf8,
)


class FeatureKind(NamedTuple):
    """Everything that depends on what a column holds."""

    types: tuple[type, ...]
    """Of one item, in Python and in NumPy."""
    dtype: str | None
    """Several items are an array of this type, or else a list."""
    feature: Callable[[str, Any], bytes]
    """The feature of some items."""
    from_feature: Callable[[Any], Any] = lambda item: item
    to_json: Callable[[Any], Any] = lambda item: item
    from_json: Callable[[Any], Any] = lambda item: item
    fault: Callable[[Any], str | None] = lambda value: None
    """Why an item, or an array of them, cannot be stored."""
    arrow: str = ""
    """Arrow's name for the type of one item, if that is not `dtype`."""


def _integer_fault(value: Any) -> str | None:
    if isinstance(value, np.ndarray):
        return _integer_fault(value.max(initial=0)) if value.dtype.kind == "u" else None
    return None if -(2**63) <= int(value) < 2**63 else "a whole number that does not fit in 64 bits"


def _float_fault(value: Any) -> str | None:
    if getattr(value, "itemsize", 8) <= 4:
        return None
    sizes = np.abs(value)
    return "a number too large for float32" if ((sizes > 3.4028235e38) & (sizes < np.inf)).any() else None


KINDS = {
    "int64": FeatureKind((int, np.integer, np.bool_), "int64", int_list_feature, fault=_integer_fault),
    "float": FeatureKind((float, np.floating), "float32", float_feature, fault=_float_fault),
    "text": FeatureKind(
        (str,),
        None,
        lambda name, items: bytes_list_feature(name, map(utf8, items)),
        from_feature=lambda item: item.decode("utf-8", "surrogateescape"),
        arrow="string",
    ),
    "bytes": FeatureKind(
        (bytes,),
        None,
        bytes_list_feature,
        to_json=lambda item: base64.b64encode(item).decode(),
        from_json=base64.b64decode,
        arrow="binary",
    ),
}
KINDS[IMAGE] = KINDS["bytes"]
_STORED = (np.int64, np.float32)
"""Arrays of these types need no look at their values."""


def items_of(column: Column, value: Any) -> Any:
    """A value as a flat sequence."""
    if not column.shape:
        return [value]
    dtype = KINDS[column.kind].dtype
    return np.asarray(value, dtype).ravel() if dtype else value


def value_of(column: Column, items: Sequence[Any]) -> Any:
    """The reverse of `items_of`. Numbers get the precision in which they are stored."""
    if dtype := KINDS[column.kind].dtype:
        array = np.array(items, dtype).reshape(column.shape)
        return array if column.shape else array.item()
    return list(items) if column.shape else items[0]


def json_of(column: Column, value: Any) -> Any:
    kind = KINDS[column.kind]
    if kind.dtype:
        return np.asarray(value, kind.dtype).tolist()
    return list(map(kind.to_json, value)) if column.shape else kind.to_json(value)


def value_of_json(column: Column, value: Any) -> Any:
    return value_of(column, list(map(KINDS[column.kind].from_json, value if column.shape else [value])))


Cell = tuple[Column, Any]


def cells_of(columns: Mapping[str, Any]) -> list[Cell]:
    """Each value that shows its kind, with its column, by name. Raises UsageError for one that fits none."""
    return [(column, value) for _, column, value in _cells(columns) if column]


def features_of(cells: Iterable[Cell]) -> list[bytes]:
    return [KINDS[column.kind].feature(column.feature, items_of(column, value)) for column, value in cells]


def to_features(columns: Mapping[str, Any], taken: Container[str] = ()) -> list[bytes]:
    """The features of a sample's columns, empty lists included."""
    return [
        KINDS[column.kind].feature(feature_name(name, taken), items_of(column, value))
        if column
        else empty_feature(feature_name(name, taken))
        for name, column, value in _cells(columns)
    ]


def from_features(schema: Iterable[Column], features: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    return {
        column.name: value_of(column, list(map(KINDS[column.kind].from_feature, items)))
        for column in schema
        if (items := features.get(column.feature)) is not None and (column.shape or len(items))
    }


def to_plain(columns: Mapping[str, Any]) -> dict[str, Any]:
    """A sample's columns in JSON's types."""
    return {name: json_of(column, value) if column else [] for name, column, value in _cells(columns)}


def from_plain(schema: Iterable[Column], plain: Mapping[str, Any]) -> dict[str, Any]:
    return {
        column.name: value_of_json(column, plain[column.name])
        for column in schema
        if column.name in plain and (column.shape or plain[column.name] != [])
    }


def merge_schemas(declared: Iterable[Column], seen: Iterable[Column] = ()) -> list[Column]:
    """One column for each name, those declared first. Raises UsageError where two of a name disagree."""
    merged: dict[str, Column] = {}
    for column in [*declared, *sorted(seen)]:
        first = merged.setdefault(column.name, column)
        if (first.kind, len(first.shape), first.shape[1:]) != (
            column.kind,
            len(column.shape),
            column.shape[1:],
        ):
            raise UsageError(
                f"The column {column.name!r} is {first} in some samples and {column} in others. "
                "Give it one type."
            )
        if column.dtype:
            dtype = np.promote_types(first.dtype or column.dtype, column.dtype).name
            channels = max(first.channels, column.channels)
            merged[column.name] = dataclasses.replace(first, dtype=dtype, channels=channels)
    return list(merged.values())


def _cells(columns: Mapping[str, Any]) -> Iterator[tuple[str, Column | None, Any]]:
    """The name, column and value of all that is not blank. An empty list has no column."""
    for name in sorted(columns, key=str):
        value = columns[name]
        if type(value) is np.ndarray and value.dtype.type in _STORED and value.ndim and value.size:
            yield name, _column(name, value.dtype.type, (-1, *value.shape[1:])), value
            continue
        if (value := _settled(name, value)) is None:
            continue
        column: Column | None
        if isinstance(value, np.ndarray):
            column = _column(name, value.dtype.type, (-1, *value.shape[1:]))
        elif isinstance(value, list):
            item: Any = type(value[0]) if value else bytes if name == "objects/mask" else None
            column = _column(name, item, (-1,)) if item else None
        elif getattr(value, "column_kind", None) == IMAGE:
            if not value:
                raise _unfit(name, "an image that is not encoded: put Encode before WriteShards")
            column = Column(name, IMAGE, (), *value.form)
        else:
            column = _column(name, value.__class__, ())
        if column and (fault := KINDS[column.kind].fault(value)):
            raise _unfit(name, f"{fault}. Store it as text")
        yield name, column, value


def _settled(name: str, value: Any) -> Any:
    """Numbers as one array, and other items as a list."""
    if isinstance(value, np.ndarray):
        if 0 in value.shape[1:] or (value.shape == (0,) and value.dtype == float):  # As `np.array([])` is.
            return []
        if value.ndim and value.dtype.kind not in "USO":
            return value
        value = value.tolist()
    if not isinstance(value, (list, tuple)):
        return value
    if any(all(isinstance(item, kind.types) for item in value) for kind in KINDS.values() if not kind.dtype):
        return list(value)
    # NumPy would turn whole numbers that are too large into floats, and numbers among texts into texts.
    try:
        items = np.array(value, object)
    except ValueError:
        items = np.array([None])
    if all(isinstance(item, KINDS["int64"].types) for item in items.flat):
        if fault := next(filter(None, map(_integer_fault, items.flat)), None):
            raise _unfit(name, f"{fault}. Store it as text")
        return _settled(name, items.astype(np.int64))
    if all(isinstance(item, KINDS["int64"].types + KINDS["float"].types) for item in items.flat):
        return items.astype(float)
    raise _unfit(name, "a list whose items differ in type or in length, or are blank or lists of texts")


def _unfit(name: str, what: str) -> UsageError:
    return UsageError(f"The column {name!r} holds {what}.")


@functools.lru_cache(maxsize=4096)
def _column(name: str, item: Any, shape: tuple[int, ...]) -> Column:
    if not isinstance(name, str) or not name:
        raise UsageError(f"A column is named {name!r}. Name it with some text.")
    for kind_name, kind in KINDS.items():
        if issubclass(item, kind.types):
            return Column(name, kind_name, shape)
    raise _unfit(name, f"a {item.__name__}. A column takes a number, a text, bytes, or a list of one of them")
