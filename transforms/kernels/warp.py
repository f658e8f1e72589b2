"""Affine warps."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from transforms.channels import from_pillow, to_pillow
from transforms.checks import Colour
from transforms.picture import Picture

_FILTER_REACH = 2


def affine(
    picture: Picture,
    *,
    shift: tuple[float, float],
    rotate: float,
    shear: float,
    zoom: tuple[float, float],
    fill: Colour | None,
    filter: str,
) -> Picture:
    """Zooms, shears and turns about the centre, then shifts. Without `fill`, the edge pixels continue.

    Angles are in degrees. A positive turn is anticlockwise, and a positive shear moves the top to the right.
    """
    cos, sin = math.cos(math.radians(rotate)), math.sin(math.radians(rotate))
    slant = math.tan(math.radians(shear))
    # Pillow wants the map from the result back to the source, so each step is undone, last first.
    back = np.array([[1 / zoom[0], slant / zoom[0]], [0, 1 / zoom[1]]]) @ np.array([[cos, -sin], [sin, cos]])
    centre = np.array(picture.size) / 2
    source_centre = centre - back @ shift
    pixels, margins = picture.pixels(), np.zeros(2, int)
    if fill is None:
        overhang = abs(source_centre - centre) + abs(back) @ centre - centre
        x, y = margins = np.ceil(overhang.clip(min=0)).astype(int) + _FILTER_REACH
        pixels = np.pad(pixels, ((y, y), (x, x), (0, 0)), "edge")
    image = to_pillow(pixels)
    matrix = np.column_stack([back, source_centre + margins - back @ centre]).ravel().tolist()
    colour = Image.new("RGB", (1, 1), fill or 0).convert(image.mode).getpixel((0, 0))
    warped = image.transform(
        picture.size, Image.Transform.AFFINE, matrix, Image.Resampling[filter.upper()], fillcolor=colour
    )
    return picture.with_pixels(from_pillow(warped))
