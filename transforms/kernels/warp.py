"""Affine warps."""

from __future__ import annotations

import math

import numpy as np

from transforms.checks import Colour
from transforms.picture import Picture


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
    matrix = np.column_stack([back, source_centre - back @ centre])
    return picture.warped(tuple(matrix.ravel().tolist()), picture.size, filter, fill)
