"""Decoded pixels."""

from __future__ import annotations

import numpy as np

from transforms.channels import from_rgbx, with_channels
from transforms.geometry import Box, Size
from transforms.resampling import resample


class Picture:
    """An upright image of 1, 3 (RGB) or 4 (RGBA) channels. It never changes.

    A method that has nothing to do returns the picture itself, which is how a sample keeps its bytes.
    """

    __slots__ = ("_array", "channels", "lossy", "size")

    def __init__(self, array: np.ndarray, lossy: bool = False) -> None:
        self._array = array
        self.size: Size = (array.shape[1], array.shape[0])
        self.channels: int = array.shape[2]
        self.lossy = lossy
        """Whether the source was compressed with loss, so that storing it without would be a waste."""

    def pixels(self) -> np.ndarray:
        """The image as height x width x channels, uint8. It may be a strided or read-only view."""
        return self._array

    def with_pixels(self, pixels: np.ndarray) -> Picture:
        """Other pixels from the same source."""
        return Picture(pixels, self.lossy)

    def cropped(self, box: Box) -> Picture:
        """The part inside `box`, which lies within the picture. Nothing is copied."""
        return self if box == (0, 0, *self.size) else self._cropped(box)

    def resized(self, size: Size, filter: str = "lanczos") -> Picture:
        """The picture resampled to `size`."""
        return self if size == self.size else self._resized(size, filter)

    def shared(self, shrink: float) -> Picture:
        """The same picture for several users, who will each shrink their part by `shrink` or more."""
        return self

    def padded(self, margins: Box, fill: tuple[int, int, int]) -> Picture:
        """The picture with opaque margins on the left, top, right and bottom."""
        if not any(margins):
            return self
        (left, top, right, bottom), (width, height) = margins, self.size
        canvas = np.empty((top + height + bottom, left + width + right, self.channels), np.uint8)
        canvas[:] = self._row(canvas.shape[1], fill)
        canvas[top : top + height, left : left + width] = self.pixels()
        return self.with_pixels(canvas)

    def painted(self, box: Box, fill: tuple[int, int, int]) -> Picture:
        """The picture with an opaque colour on what it has of `box`."""
        left, top = max(box[0], 0), max(box[1], 0)
        right, bottom = min(box[2], self.size[0]), min(box[3], self.size[1])
        if left >= right or top >= bottom:
            return self
        canvas = self.pixels().copy()
        canvas[top:bottom, left:right] = self._row(right - left, fill)
        return self.with_pixels(canvas)

    def _row(self, width: int, fill: tuple[int, int, int]) -> np.ndarray:
        # Broadcasting a whole row is many times faster than broadcasting one pixel.
        return with_channels(np.full((1, width, 3), fill, np.uint8), self.channels)

    def _cropped(self, box: Box) -> Picture:
        left, top, right, bottom = box
        return self.with_pixels(self.pixels()[top:bottom, left:right])

    def _resized(self, size: Size, filter: str) -> Picture:
        return self.with_pixels(resample(self.pixels(), size, filter))


class RgbxPicture(Picture):
    """Colour with a spare fourth byte in each pixel, on which decoding and resizing are a quarter faster.

    The JPEG encoder takes it as it is. For anything else the spare byte is removed, once.
    """

    __slots__ = ("rgbx",)

    def __init__(self, rgbx: np.ndarray, lossy: bool) -> None:
        super().__init__(rgbx, lossy)
        self.rgbx, self.channels = rgbx, 3

    def pixels(self) -> np.ndarray:
        if self._array.shape[2] == 4:
            self._array = from_rgbx(self.rgbx)
        return self._array
