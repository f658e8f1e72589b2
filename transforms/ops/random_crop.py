"""Ops that cut out a random box. Where nothing may be random, they take the middle instead."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from transforms.checks import check_name
from transforms.dice import Dice, Range
from transforms.errors import BadImage
from transforms.geometry import Box, Size
from transforms.ops.base import RandomOp, RangedOp, SizedOp
from transforms.ops.crop import CenterCrop
from transforms.ops.resize import FILTERS

if TYPE_CHECKING:
    from transforms.picture import Picture

CAMERA_RATIOS = (3 / 4, 4 / 3)
_ATTEMPTS = 10


def random_box(size: Size, area: Range, ratio: Range, dice: Dice) -> Box | None:
    """A box with a share of the area and a width over height in these ranges. None if ten tries fail."""
    for _ in range(_ATTEMPTS):
        pixels = size[0] * size[1] * dice.between(area)
        shape = math.exp(dice.between((math.log(ratio[0]), math.log(ratio[1]))))
        width, height = round(math.sqrt(pixels * shape)), round(math.sqrt(pixels / shape))
        if 0 < width <= size[0] and 0 < height <= size[1]:
            left, top = dice.integer(0, size[0] - width), dice.integer(0, size[1] - height)
            return left, top, left + width, top + height
    return None


def middle_box(size: Size, ratio: Range) -> Box:
    """The largest middle box whose width over height is in the range, to the nearest pixel."""
    width = max(1, min(size[0], round(size[1] * ratio[1])))
    height = max(1, min(size[1], round(size[0] / ratio[0])))
    return CenterCrop(width, height).box(size)


@dataclass(frozen=True)
class RandomCrop(RangedOp, SizedOp):
    """Keeps a box of this size from anywhere in the image."""

    name = "random_crop"

    def __post_init__(self) -> None:
        RangedOp.__post_init__(self)
        SizedOp.__post_init__(self)

    def output_size(self, size: Size) -> Size:
        if size[0] < self.size[0] or size[1] < self.size[1]:
            raise BadImage(f"{size[0]}x{size[1]} is too small for {self}")
        return self.size

    def apply(self, picture: Picture) -> Picture:
        return CenterCrop(*self.output_size(picture.size)).apply(picture)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        width, height = self.output_size(picture.size)
        left = dice.integer(0, picture.size[0] - width, self.distribution)
        top = dice.integer(0, picture.size[1] - height, self.distribution)
        return picture.cropped((left, top, left + width, top + height))


@dataclass(frozen=True)
class RandomResizedCrop(RandomOp, SizedOp):
    """Keeps a box of random area and shape, and resizes it to this size."""

    name = "random_resized_crop"
    _: KW_ONLY
    area: Range = (0.08, 1)
    ratio: Range = CAMERA_RATIOS
    filter: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("area", 0.0001, 1)
        self._settle_range("ratio", 0.01, 100)
        check_name("filter", self.filter, FILTERS)

    def output_size(self, size: Size) -> Size:
        return self.size

    def apply(self, picture: Picture) -> Picture:
        shape = self.size[0] / self.size[1]
        return picture.cropped(middle_box(picture.size, (shape, shape))).resized(self.size, self.filter)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        box = random_box(picture.size, self.area, self.ratio, dice) or middle_box(picture.size, self.ratio)
        return picture.cropped(box).resized(self.size, self.filter)
