"""The conventions in which four numbers are a box, and which of them some boxes follow."""

from __future__ import annotations

from typing import Any

import numpy as np

from beam_pipelines.errors import DamageError
from transforms.annotations import BOX

SIZE, RELATIVE, FAULT, NAMES = "_size", "_relative", "_fault", "_names"
"""Private columns: the stated width and height; 1 if coordinates go from 0 to 1; why the annotations cannot
be used; the name of each object's class."""

_MOST_MISFITS = 0.1
_MARGIN = 3
"""A convention is ruled out by this many more misfits than the best has, and this many times as many."""


def as_boxes(numbers: Any) -> np.ndarray:
    """Rows of four numbers. Raises DamageError."""
    try:
        boxes = np.array(numbers, np.float64)
        if not boxes.size or boxes.shape[1:] == (4,):
            return boxes.reshape(-1, 4)
    except (TypeError, ValueError):
        pass
    raise DamageError("its boxes do not have four numbers each")


def corners(boxes: np.ndarray, format: str) -> np.ndarray:
    """x0, y0, x1, y1 from boxes in a convention of --box_format."""
    first, second = boxes[:, :2], boxes[:, 2:]
    with np.errstate(all="ignore"):
        if format == "xywh":
            return np.hstack([first, first + second])
        if format == "cxcywh":
            return np.hstack([first - second / 2, first + second / 2])
    return boxes[:, [1, 0, 3, 2]] if format == "yxyx" else boxes


def box_field(boxes: np.ndarray, format: str) -> dict[str, np.ndarray]:
    return {BOX: corners(boxes, format).clip(-1e30, 1e30).astype(np.float32)}


def are_relative(boxes: np.ndarray) -> bool:
    """Whether coordinates go from 0 to 1. No set of real boxes is two pixels wide."""
    return bool(boxes.size and np.mean(abs(boxes) <= 2) > 1 - _MOST_MISFITS)


def possible_formats(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray | None) -> list[str]:
    """The conventions that nothing rules out, given each box's image size and perhaps its stated area."""
    formats, slack = ["xyxy", "xywh", "cxcywh"], 2.0
    if are_relative(boxes):  # TensorFlow puts y first, and only in fractions.
        formats, slack, sizes, areas = [*formats, "yxyx"], 0.005, np.ones_like(sizes), None
    misfits, exact = {}, []
    for format in formats:
        low, high = np.hsplit(corners(boxes, format), 2)
        misfits[format] = int((~((low >= -slack) & (low <= high) & (high <= sizes + slack)).all(1)).sum())
        with np.errstate(all="ignore"):
            if areas is not None and np.mean(np.isclose((high - low).prod(1), areas, 0.02, 1)) > 0.9:
                exact.append(format)
    formats = exact or formats
    least = min(misfits[format] for format in formats)
    if least > _MOST_MISFITS * len(boxes):
        return []
    return [format for format in formats if misfits[format] < _MARGIN * (least + 1)]
