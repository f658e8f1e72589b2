"""Columns: the named, typed values that a record holds beside its image. The manifest's `schema` lists them.

A value is an int, a float, a text or bytes; an array of numbers; or a list of texts or of bytes. A blank is
no value: its name is absent from a record's columns, and its feature from the record.
"""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.example import bytes_list_feature, float_feature, int_list_feature

TAKEN = frozenset(
    {"key", "image", "format", "height", "width", "channels", "label", "view", "text", "attributes"}
    | {"embedding", "header", "total", "classes", "emb_shape", "use_fp16"}
)
"""The features that records and headers have of their own."""


class Kind(NamedTuple):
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


KINDS = {
    "int64": Kind((int, np.integer, np.bool_), "int64", int_list_feature, to_json=int),
    "float": Kind((float, np.floating), "float32", float_feature, to_json=float),
    "text": Kind(
        (str,),
        None,
        lambda name, items: bytes_list_feature(name, [x.encode("utf-8", "surrogateescape") for x in items]),
        from_feature=lambda item: item.decode("utf-8", "surrogateescape"),
    ),
    "bytes": Kind(
        (bytes,),
        None,
        bytes_list_feature,
        to_json=lambda item: base64.b64encode(item).decode(),
        from_json=base64.b64decode,
    ),
}


@dataclass(frozen=True, order=True)
class Column:
    """What one column holds in every record that has it."""

    name: str
    kind: str
    """`int64`, `float`, `text` or `bytes`."""
    shape: tuple[int, ...] = ()
    """Empty for one item. -1 is a length that differs between records."""

    @property
    def feature(self) -> str:
        """Its name in a `tf.train.Example`."""
        return f"column/{self.name}" if self.name in TAKEN or self.name.startswith("column/") else self.name

    def items(self, value: Any) -> Sequence[Any]:
        """A value as a flat sequence."""
        if not self.shape:
            return [value]
        dtype = KINDS[self.kind].dtype
        return np.asarray(value, dtype).ravel() if dtype else value

    def value(self, items: Sequence[Any]) -> Any:
        """The reverse of `items`. Numbers get the precision in which they are stored."""
        if dtype := KINDS[self.kind].dtype:
            array = np.array(items, dtype).reshape(self.shape)
            return array if self.shape else array.item()
        return list(items) if self.shape else items[0]

    def to_json(self, value: Any) -> Any:
        kind = KINDS[self.kind]
        if kind.dtype:
            return np.asarray(value, kind.dtype).tolist()
        return list(map(kind.to_json, value)) if self.shape else kind.to_json(value)

    def from_json(self, value: Any) -> Any:
        return self.value(list(map(KINDS[self.kind].from_json, value if self.shape else [value])))

    def __str__(self) -> str:
        return f"{self.kind}[{', '.join('n' if n < 0 else str(n) for n in self.shape)}]".removesuffix("[]")


@dataclass(frozen=True)
class ObjectNames:
    """What the numbers in the columns `objects/label` and `objects/keypoints` stand for."""

    classes: Mapping[int, str]
    keypoints: tuple[str, ...] = ()
    flips: tuple[int, ...] = ()
    """For each keypoint, the one that it becomes in a mirror."""


Cell = tuple[Column, Any]


def cells_of(columns: Mapping[str, Any]) -> list[Cell]:
    """Each value that is not blank with its column, by name. Raises UsageError for one that fits no kind."""
    cells = []
    for name in sorted(columns):
        value = columns[name]
        if isinstance(value, list | tuple):
            if not value:
                continue
            if not all(isinstance(item, str) for item in value) and not all(type(x) is bytes for x in value):
                value = _array(name, value)
        if isinstance(value, np.ndarray) and (value.dtype.kind in "UO" or not value.ndim):
            cells += cells_of({name: value.tolist()})
        elif isinstance(value, np.ndarray):
            cells.append((_column(name, value.dtype.type, (-1, *value.shape[1:])), value))
        elif isinstance(value, list | tuple):
            cells.append((_column(name, type(value[0]), (-1,)), value))
        elif value is not None:
            cells.append((_column(name, type(value), ()), value))
    return cells


def features_of(cells: Iterable[Cell]) -> list[bytes]:
    return [KINDS[column.kind].feature(column.feature, column.items(value)) for column, value in cells]


def from_features(schema: Iterable[Column], features: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    return {
        column.name: column.value(list(map(KINDS[column.kind].from_feature, features[column.feature])))
        for column in schema
        if column.feature in features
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
    return list(merged.values())


def _array(name: str, items: Sequence[Any]) -> np.ndarray:
    try:
        if (array := np.array(items)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass
    raise UsageError(f"The column {name!r} holds a list whose items differ in type or in length.")


@functools.lru_cache(maxsize=4096)
def _column(name: str, item: type, shape: tuple[int, ...]) -> Column:
    for kind_name, kind in KINDS.items():
        if issubclass(item, kind.types):
            return Column(name, kind_name, shape)
    raise UsageError(
        f"The column {name!r} holds a {item.__name__}. A column takes a number, a text, bytes, "
        "or a list of one of them."
    )
