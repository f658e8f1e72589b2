"""Conversions between grey, RGB and RGBA pixels, and between arrays and Pillow images."""

from __future__ import annotations

import numpy as np
from PIL import Image

from transforms.checks import Colour

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """Height x width x channels as an L, RGB or RGBA image."""
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def from_pillow(image: Image.Image) -> np.ndarray:
    """An image as height x width x channels."""
    return np.asarray(image).reshape(image.height, image.width, -1)


def from_rgbx(pixels: np.ndarray) -> np.ndarray:
    """The first three of four channels, packed. NumPy takes several times as long over it."""
    height, width, _ = pixels.shape
    packed = Image.frombuffer("RGBX", (width, height), np.ascontiguousarray(pixels), "raw", "RGBX", 0, 1)
    return np.frombuffer(packed.tobytes("raw", "RGB"), np.uint8).reshape(height, width, 3)


def with_channels(pixels: np.ndarray, channels: int, background: Colour = (255, 255, 255)) -> np.ndarray:
    """`pixels` with that many channels. Alpha that must go is blended on `background`; grey is luma."""
    if pixels.shape[2] == channels:
        return pixels
    image = to_pillow(pixels)
    if image.mode == "RGBA":
        canvas = Image.new("RGB", image.size, background)
        canvas.paste(image, mask=image)
        image = canvas
    return from_pillow(image.convert(_MODES[channels]))
