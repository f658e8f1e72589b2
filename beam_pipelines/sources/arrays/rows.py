"""The fields of samples, from the arrays beside their images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_pipelines.format.text import stored_text
from beam_pipelines.sources.arrays.axes import ArrayInfo

_VALUES_AT_ONCE = 1 << 22

Found = tuple[Any, str | None]
"""A row's value, or why it has none."""


def scan_field(info: ArrayInfo, array: Any, rows: range) -> Iterator[Found]:
    step = max(_VALUES_AT_ONCE // math.prod(info.shape[1:]), 1)
    for start in rows[::step]:
        stop = min(start + step, rows.stop)
        try:
            values = info.take(array, slice(start, stop))
        except OSError as error:
            reason = damage(error)
            if stop - start == 1:
                yield None, reason
            else:  # Halving narrows the damage down to the rows that it took.
                middle = (start + stop) // 2
                yield from scan_field(info, array, range(start, middle))
                yield from scan_field(info, array, range(middle, stop))
        else:
            yield from ((value, None) for value in _plain(info, values.reshape(len(values), -1)))


def _plain(info: ArrayInfo, values: np.ndarray) -> list[Any]:
    if info.is_text:
        texts = [list(map(stored_text, row)) for row in values.tolist()]
        return texts if values.shape[1] > 1 else [row[0] or None for row in texts]
    if values.shape[1] > 1:
        with np.errstate(over="ignore"):
            return list(values.astype(np.float32 if values.dtype.kind == "f" else np.int64))
    if values.dtype.kind != "f":
        return values[:, 0].tolist()
    # MATLAB keeps ids and counts as doubles.
    return [int(x) if info.writer and x.is_integer() else x for x in values[:, 0].astype(float).tolist()]


def damage(error: OSError) -> str:
    """The reason for a reject. An error of the system, which may pass, is raised again."""
    if error.errno:
        raise error
    return f"the array is damaged here: {error}"
