"""ZCA whitening: removes the correlations between an image's values, and keeps it looking like an image."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from beam_pipelines.errors import UsageError

MOST_VALUES = 8192
"""The matrix has a row and a column for each value, and finding it takes time by their cube."""
IMAGES_FOR_EACH_VALUE = 10
_EPSILON, _BLOCK = 1e-6, 1024


class Whitening:
    """Fitted to images that have their channels last, and levels from 0 to 255."""

    def __init__(self, images: Iterator[np.ndarray], shape: tuple[int, ...], epsilon: float | None) -> None:
        self._shape, values = shape, int(np.prod(shape))
        if values > MOST_VALUES:
            raise UsageError(
                f"normalize='zca' takes images of up to {MOST_VALUES:,} values, such as 48 x 48 x 3, "
                f"not {list(shape)}. Give ops that resize."
            )
        rows = np.stack([self._rows(image[None])[0] for image in images])
        if len(rows) <= values and epsilon is None:
            raise UsageError(
                f"{len(rows):,} images are too few to whiten {values:,} values: whatever they do not show "
                "would be magnified a thousand times. Give a zca_epsilon, such as 0.01."
            )
        self._mean = np.tile(rows.reshape(-1, shape[-1]).mean(axis=0), values // shape[-1])
        covariance = np.zeros((values, values))
        for start in range(0, len(rows), _BLOCK):
            centred = (rows[start : start + _BLOCK] - self._mean) / 255
            covariance += centred.T @ centred / len(rows)
        variances, axes = np.linalg.eigh(covariance)
        scales = 1 / np.sqrt(variances.clip(0) + (epsilon or _EPSILON)) / 255
        self._matrix = ((axes * scales) @ axes.T).astype(np.float32)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return ((self._rows(images) - self._mean).astype(np.float32) @ self._matrix).reshape(images.shape)

    def _rows(self, images: np.ndarray) -> np.ndarray:
        if images.shape[1:] != self._shape:
            raise UsageError(
                f"normalize='zca' needs images of one size before and after map_image, not "
                f"{list(self._shape)} and {list(images.shape[1:])}. Give ops that resize."
            )
        return images.reshape(len(images), -1)
