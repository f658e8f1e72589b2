"""Changes of colour. Each takes and gives an L or RGB image; `recoloured` fits one to any picture."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image, ImageEnhance, ImageStat

from transforms.channels import from_pillow, to_pillow
from transforms.picture import Picture

_LEVELS = np.arange(256, dtype=np.float32)


def recoloured(picture: Picture, change: Callable[..., Image.Image], *arguments: object) -> Picture:
    """The picture with `change(image, *arguments)` as its colours, and its alpha as it was."""
    pixels = picture.pixels()
    colours = from_pillow(change(to_pillow(pixels[:, :, :3]), *arguments))
    return picture.with_pixels(np.dstack([colours, pixels[:, :, 3]]) if picture.channels == 4 else colours)


def brightness(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor)


def add_light(image: Image.Image, levels: float) -> Image.Image:
    return _looked_up(image, np.tile(_LEVELS + levels, len(image.getbands())))


def contrast(image: Image.Image, factor: float) -> Image.Image:
    """About the mean luma."""
    return ImageEnhance.Contrast(image).enhance(factor)


def channel_contrast(image: Image.Image, factor: float) -> Image.Image:
    """About each channel's own mean."""
    means = np.array(ImageStat.Stat(image).mean)[:, None]
    return _looked_up(image, (_LEVELS - means) * factor + means)


def saturation(image: Image.Image, factor: float) -> Image.Image:
    """Towards or away from each pixel's luma."""
    return ImageEnhance.Color(image).enhance(factor)


def hsv_saturation(image: Image.Image, factor: float) -> Image.Image:
    """Scales the S of HSV, up to 1: each channel's distance below the pixel's brightest."""
    planes = np.ascontiguousarray(from_pillow(image).transpose(2, 0, 1), np.float32)
    value = planes.max(axis=0)
    below = value - planes
    scale = np.minimum(np.float32(factor), value / np.maximum(below.max(axis=0), 1))
    return to_pillow(np.dstack(list(np.rint(value - below * scale).astype(np.uint8))))


def hue(image: Image.Image, turns: float) -> Image.Image:
    """Turns the colour wheel. In floats, as a trip through 8-bit HSV changes colours even at no turn."""
    if image.mode == "L":
        return image
    red, green, blue = planes = np.ascontiguousarray(from_pillow(image).transpose(2, 0, 1), np.float32)
    value = planes.max(axis=0)
    chroma = value - planes.min(axis=0)
    # Angles are in sixths of a turn, times the chroma, which saves dividing by a chroma of 0.
    angle = np.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    angle = np.where(value == red, green - blue, angle) + np.float32(6 * turns) * chroma
    wheel = 6 * np.maximum(chroma, 1)
    turned = []
    for start in (5, 3, 1):
        place = angle + start * chroma
        place -= wheel * np.floor(place / wheel)
        drop = np.maximum(np.minimum(np.minimum(place, 4 * chroma - place), chroma), 0)
        turned.append(np.rint(value - drop).astype(np.uint8))
    return to_pillow(np.dstack(turned))


def in_turn(image: Image.Image, changes: Iterable[tuple[str, float]]) -> Image.Image:
    """Applies brightness, contrast, saturation or hue, each with its amount."""
    kernels = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "hue": hue}
    for name, amount in changes:
        image = kernels[name](image, amount)
    return image


def _looked_up(image: Image.Image, table: np.ndarray) -> Image.Image:
    return image.point(np.rint(table.clip(0, 255)).astype(np.uint8).ravel().tolist())
