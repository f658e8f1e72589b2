"""A sample as readers get it back."""

from __future__ import annotations

import io
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Record:
    """One stored image and its features. Those that the dataset lacks are None."""

    key: str
    image: bytes = field(repr=False)
    """Encoded, or height x width x channels uint8 when `format` is `raw`."""
    format: str
    height: int
    width: int
    channels: int
    label: int | None = None
    view: int | None = None
    text: str | None = None
    attributes: np.ndarray | None = None
    embedding: np.ndarray | None = field(default=None, repr=False)

    def pixels(self) -> np.ndarray:
        """The image as `height` x `width` x `channels`, uint8."""
        shape = (self.height, self.width, self.channels)
        if self.format == "raw":
            return np.frombuffer(self.image, np.uint8).reshape(shape).copy()
        from PIL import Image

        with Image.open(io.BytesIO(self.image)) as image:
            return np.array(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[self.channels])).reshape(shape)
