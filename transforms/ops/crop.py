"""Ops that cut a box out of the upright image, in whole pixels, and the one that filters by size."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from transforms.checks import check_integer
from transforms.errors import BadImage, SetupError
from transforms.geometry import MAX_SIDE, Box, Size
from transforms.ops.base import Op, SizedOp

if TYPE_CHECKING:
    from transforms.picture import Picture


@dataclass(frozen=True)
class CropOp(Op):
    """An op that keeps one box. An image that does not contain the box is a reject."""

    @abstractmethod
    def box(self, size: Size) -> Box:
        """What to keep of an image of `size`."""

    def output_size(self, size: Size) -> Size:
        left, top, right, bottom = self._box_inside(size)
        return right - left, bottom - top

    def apply(self, picture: Picture) -> Picture:
        return picture.cropped(self._box_inside(picture.size))

    def _box_inside(self, size: Size) -> Box:
        left, top, right, bottom = box = self.box(size)
        if not (0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]):
            raise BadImage(f"{size[0]}x{size[1]} is too small for {self}")
        return box


@dataclass(frozen=True)
class CenterCrop(CropOp):
    """Keeps the middle: of this size, or else the largest square."""

    name = "center_crop"
    width: int | None = None
    height: int | None = None

    def __post_init__(self) -> None:
        if self.width is not None or self.height is not None:
            check_integer("width", self.width, 1, MAX_SIDE)
        if self.height is not None:
            check_integer("height", self.height, 1, MAX_SIDE)
        if self.height == self.width:
            self._settle("height", None)

    def box(self, size: Size) -> Box:
        width = self.width or min(size)
        height = self.height or width
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        return left, top, left + width, top + height


@dataclass(frozen=True)
class FixedCrop(CropOp):
    """Keeps the same box of every image."""

    name = "crop"
    left: int
    top: int
    width: int
    height: int

    def __post_init__(self) -> None:
        for field, lowest in (("left", 0), ("top", 0), ("width", 1), ("height", 1)):
            check_integer(field, getattr(self, field), lowest, MAX_SIDE)

    def box(self, size: Size) -> Box:
        return self.left, self.top, self.left + self.width, self.top + self.height


@dataclass(frozen=True)
class CropRatio(CropOp):
    """Keeps the largest middle part whose sides are as `width` to `height`."""

    name = "crop_ratio"
    width: float
    height: float

    def __post_init__(self) -> None:
        for field, value in (("width", self.width), ("height", self.height)):
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise SetupError(f"{field} must be a number above 0, not {value!r}.")

    def box(self, size: Size) -> Box:
        # In floats, a side that should be kept whole can come out a hair too long, and start at -1.
        ratio = Fraction(str(self.width)) / Fraction(str(self.height))
        width = min(Fraction(size[0]), size[1] * ratio)
        height = width / ratio
        return (
            (size[0] - width) // 2,
            (size[1] - height) // 2,
            (size[0] + width) // 2,
            (size[1] + height) // 2,
        )


@dataclass(frozen=True)
class CropWide(SizedOp):
    """Keeps the rows that the StyleGAN tools stretch to this size, and filters out the images they skip."""

    name = "crop_wide"

    def output_size(self, size: Size) -> Size | None:
        # The tools count the rows in pixels of the result but cut them from the source, and so distort.
        rows = round(self.width * size[1] / size[0])
        return (size[0], rows) if size[0] >= self.size[0] and rows >= self.size[1] else None

    def apply(self, picture: Picture) -> Picture | None:
        size = self.output_size(picture.size)
        return CenterCrop(*size).apply(picture) if size else None


@dataclass(frozen=True)
class MinSize(SizedOp):
    """Filters out images that are narrower or lower than this."""

    name = "min_size"
    only_filters = True
    moves_pixels = False

    def output_size(self, size: Size) -> Size | None:
        return size if size[0] >= self.size[0] and size[1] >= self.size[1] else None

    def apply(self, picture: Picture) -> Picture | None:
        return picture if self.output_size(picture.size) else None
