"""From sRGB to CIE L*a*b*, for the illuminant D65 and the 2° observer."""

from __future__ import annotations

import numpy as np

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92).astype(np.float32)
_TO_XYZ = np.array(
    [[0.412453, 0.35758, 0.180423], [0.212671, 0.71516, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_TO_SHARES_OF_WHITE = (_TO_XYZ.T / [0.95047, 1, 1.08883]).astype(np.float32)
_TO_LAB = np.array([[0, 500, 0], [116, -500, 200], [0, 0, -200]], np.float32)


def to_lab(pixels: np.ndarray) -> np.ndarray:
    """Levels from 0 to 255, with the channels last, as float32. L is from 0 to 100."""
    if pixels.dtype == np.uint8:
        linear = _LINEAR[pixels]
    else:
        linear = np.interp(pixels, np.arange(256), _LINEAR).astype(np.float32)
    shares = linear.reshape(-1, 3) @ _TO_SHARES_OF_WHITE
    lab = np.where(shares > 0.008856, np.cbrt(shares), 7.787 * shares + 16 / 116) @ _TO_LAB
    lab[:, 0] -= 16
    return lab.reshape(pixels.shape)
