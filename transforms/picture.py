"""Decoded pixels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Picture:
    """An upright image of 1, 3 (RGB) or 4 (RGBA) channels."""

    array: np.ndarray

    def pixels(self) -> np.ndarray:
        """The image as height x width x channels, uint8."""
        return self.array
