"""The changes that RandAugment picks from, with the meaning that timm gives to a magnitude."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from PIL import Image, ImageEnhance, ImageOps

from transforms.geometry import Affine, Size
from transforms.kernels.colour import recoloured
from transforms.picture import Picture
from transforms.trail import Tracer

_GREY = 128
_PLAIN = {"auto_contrast": ImageOps.autocontrast, "equalize": ImageOps.equalize, "invert": ImageOps.invert}
_ENHANCERS = {
    "color": ImageEnhance.Color,
    "contrast": ImageEnhance.Contrast,
    "brightness": ImageEnhance.Brightness,
    "sharpness": ImageEnhance.Sharpness,
}


class Change(NamedTuple):
    """One change, with everything that chance decides about it."""

    name: str
    strength: float
    """The magnitude over 10."""
    increasing: bool = False
    sign: int = 1
    filter: str = "bilinear"
    at: tuple[float, float] = (0.5, 0.5)
    """The centre of a cutout, as fractions of the sides."""


def changed(picture: Picture, changes: Iterable[Change]) -> Picture:
    """The picture after each change in turn."""
    for change in changes:
        if change.name.startswith(("rotate", "shear", "translate")):
            picture = picture.warped(_back(change, picture.size), picture.size, change.filter, (_GREY,) * 3)
        elif isinstance(picture, Tracer):
            continue
        elif change.name == "cutout":
            x, y = (int(fraction * side) for fraction, side in zip(change.at, picture.size, strict=True))
            half = int(40 * change.strength)
            picture = picture.painted((x - half, y - half, x + half, y + half), (_GREY,) * 3)
        elif change.name != "identity":
            picture = recoloured(picture, _toned, change)
    return picture


def _back(change: Change, size: Size) -> Affine:
    amount, (width, height) = change.sign * change.strength, size
    cos, sin = math.cos(math.radians(30 * amount)), math.sin(math.radians(30 * amount))
    x, y = width / 2, height / 2
    return {
        "rotate": (cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y),
        "shear_x": (1, 0.3 * amount, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, 0.3 * amount, 1, 0),
        "translate_x": (1, 0, 0.45 * amount * width, 0, 1, 0),
        "translate_y": (1, 0, 0, 0, 1, 0.45 * amount * height),
    }[change.name]


def _toned(image: Image.Image, change: Change) -> Image.Image:
    name, strength, increasing = change.name, change.strength, change.increasing
    if name in _PLAIN:
        return _PLAIN[name](image)  # type: ignore[operator]
    if name in _ENHANCERS:
        factor = max(0.1, 1 + change.sign * 0.9 * strength) if increasing else 0.1 + 1.8 * strength
        return _ENHANCERS[name](image).enhance(factor)
    if name == "posterize":
        bits = 4 - int(4 * strength) if increasing else int(4 * strength)
        # No bits would store a black image under a real label.
        return ImageOps.posterize(image, min(max(bits, 1), 8))
    if name == "solarize":
        threshold = min(256, int(256 * strength))
        return ImageOps.solarize(image, 256 - threshold if increasing else threshold)
    added = min(128, int(110 * strength))
    return image.point([level + added if level < 128 else level for level in range(256)] * len(image.mode))
