"""The levels that a model was trained on: read from what it does to its input, assumed, or asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from transforms.errors import SetupError


class Scaling(NamedTuple):
    """A model gets (x - mean) / scale, with x from 0 to 255."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]


PIXELS = Scaling((0.0,), (1.0,))
UNIT = Scaling((0.0,), (255.0,))
FACES = Scaling((127.5,), (128.0,))
FACE_SIZES = ((112, 112), (96, 112))


class UnknownScaling(SetupError):
    """Its arguments are the problem and the model's channels, from which a job offers the conventions."""

    def __str__(self) -> str:
        return f"{self.args[0]} Give --teacher_mean and --teacher_scale."


def stated_scaling(front: Callable[[int], Any]) -> Scaling | None:
    """What a model's own scaling shows about its input, or None if it shows nothing.

    `front(level)` gives the values that reach its first trained layer, for an image of that one level.
    Measuring them finds a scaling however it is written: as a layer, as several nodes, or as code.
    """
    black, grey, white = (np.ravel(front(level)).astype(np.float64) for level in (0, 51, 255))
    moved = white != black  # Padding does not move.
    gain, offset = (white - black)[moved] / 255, black[moved]
    is_scaling = (
        gain.size
        and 0 < gain.max() <= 1.5 * gain.min()
        and np.allclose((grey[moved] - offset) / gain, 51, atol=1)
    )
    if not is_scaling:
        return None
    mean = -offset / gain

    def within(values: np.ndarray, low: float, high: float) -> bool:
        return bool(low <= values.min() and values.max() <= high)

    # It divides by something like 255, 128 or 58, or subtracts a mean like 117.
    if within(gain, 1 / 512, 1 / 16) or (within(mean, 16, 255) and gain.max() < 1.01):
        return PIXELS
    # It takes (x - 0.45) / 0.22 or the like, or multiplies by 255.
    if (within(mean, 0.1, 0.9) and within(gain, 1.5, 16)) or within(gain, 254, 257):
        return UNIT
    return None
