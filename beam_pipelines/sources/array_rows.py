"""The labels and fields of samples, from the arrays beside their images."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from beam_pipelines.sources.array_axes import ArrayInfo
from beam_pipelines.sources.labels import NOT_A_CLASS, as_class, as_text

_VALUES_AT_ONCE = 1 << 22

Found = tuple[Any, str | None]
"""A row's value, or why it has none."""


def scan_labels(info: ArrayInfo, array: Any, rows: range) -> Iterator[Found]:
    for label, fault in _scan(info, array, rows, _classes):
        yield label, fault or (NOT_A_CLASS if label is None else None)


def scan_field(info: ArrayInfo, array: Any, rows: range) -> Iterator[Found]:
    def plain(values: np.ndarray) -> list[Any]:
        if info.is_text:
            texts = [list(map(as_text, row)) for row in values.tolist()]
            return texts if values.shape[1] > 1 else [row[0] or None for row in texts]
        if values.shape[1] > 1:
            with np.errstate(over="ignore"):
                return list(values.astype(np.float32 if values.dtype.kind == "f" else np.int64))
        if values.dtype.kind != "f":
            return list(map(int, values[:, 0].tolist()))
        # MATLAB keeps ids and counts as doubles.
        numbers = values[:, 0].astype(float).tolist()
        return [None if math.isnan(x) else int(x) if info.writer and as_class(x) == x else x for x in numbers]

    return _scan(info, array, rows, plain)


def matrix(info: ArrayInfo, array: Any, rows: slice) -> np.ndarray:
    """One row for each image, from an array shaped [N] or [N, K]."""
    values = info.take(array, rows)
    return values.reshape(len(values), -1)


def _scan(
    info: ArrayInfo, array: Any, rows: range, convert: Callable[[np.ndarray], list[Any]]
) -> Iterator[Found]:
    step = max(_VALUES_AT_ONCE // math.prod(info.shape[1:]), 1)
    for start in rows[::step]:
        stop = min(start + step, rows.stop)
        try:
            values = convert(matrix(info, array, slice(start, stop)))
        except OSError as error:
            reason = damage(error)
            if stop - start == 1:
                yield None, reason
            else:  # Narrows the damage down to the rows that it took.
                middle = (start + stop) // 2
                yield from _scan(info, array, range(start, middle), convert)
                yield from _scan(info, array, range(middle, stop), convert)
        else:
            yield from ((value, None) for value in values)


def _classes(values: np.ndarray) -> list[int | str | None]:
    if values.shape[1] > 1:
        is_one_hot = ((values != 0).sum(axis=1) == 1) & (values.max(axis=1) == 1)
        return [
            hot if sure else None
            for hot, sure in zip(values.argmax(axis=1).tolist(), is_one_hot, strict=True)
        ]
    return [
        as_text(value) if isinstance(value, bytes | str) else as_class(value)
        for value in values[:, 0].tolist()
    ]


def damage(error: OSError) -> str:
    """The reason for a reject. An error of the system, which may pass, is raised again."""
    if error.errno:
        raise error
    return f"the array is damaged here: {error}"
