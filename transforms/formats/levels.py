"""From levels of more than 8 bits to pixels, by one range for all files."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from transforms.dice import Range
from transforms.errors import BadImage

_OVERSHOOT = 0.05
"""Resampling leaves floats this far past black and white."""
_STRAYS = 0.001
"""So large a share of a dark picture may be hot pixels."""


class Levels(NamedTuple):
    """The grey or RGB numbers that a file of more than 8 bits stores."""

    values: np.ndarray
    white: int | None
    """The highest level of their type. Floats have none."""

    def span(self) -> Range:
        """The lowest and the highest."""
        finite = self.values[np.isfinite(self.values)]
        return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


class Scale(NamedTuple):
    """Which levels are black and white: those that the user gave, or else 0 and the white of their type."""

    given: Range | None = None
    float_white: int = 1

    def pixels(self, levels: Levels) -> np.ndarray:
        """Raises BadImage if no range was given and the picture would be lost."""
        if fault := self.fault(levels):
            raise BadImage(f"{fault} (give --pixel_range)")
        black, white = self.given or (0, levels.white or self.float_white)
        above = np.nan_to_num(levels.values.astype(np.float32) - np.float32(black), copy=False)
        return np.rint(above.clip(0, white - black) * (255 / (white - black))).astype(np.uint8)

    def fault(self, levels: Levels) -> str | None:
        """How the picture would be lost, if it would. A range that was given is never doubted."""
        if self.given:
            return None
        white, values, (low, high) = levels.white or self.float_white, levels.values, levels.span()
        # Pure black and white are the paper and ink of a page, or mark missing data, and tell nothing.
        tones = values[(values > 0) & (values < white)]
        if low < -_OVERSHOOT * white or high > (1 + _OVERSHOOT) * white:
            result = "clipped"
        elif not tones.size:
            return None
        elif np.mean(tones > white / 4) < _STRAYS:
            result = "nearly black"
        elif low > white * 7 / 8:
            result = "nearly white"
        elif low < high < low + white / 32:
            result = "nearly flat"
        else:
            return None
        return f"levels from {low:g} to {high:g} would be {result} if white is {white}"


OWN_SCALE = Scale()
