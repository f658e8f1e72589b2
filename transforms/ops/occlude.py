"""Random ops that paint over a part of the picture."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from transforms.checks import Colour, as_colour
from transforms.dice import Dice, Range
from transforms.ops.base import RandomOp, RangedOp
from transforms.ops.pad import BLACK
from transforms.ops.random_crop import CAMERA_RATIOS, middle_box, random_box

if TYPE_CHECKING:
    from transforms.picture import Picture

GREY = (128, 128, 128)


@dataclass(frozen=True)
class Cutout(RangedOp):
    """Paints a box around a random pixel. Its sides are fractions of the image's, and it may overhang."""

    name = "cutout"
    moves_pixels = False
    size: Range
    _: KW_ONLY
    fill: Colour = GREY

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("size", 0, 1)
        self._settle("fill", as_colour("fill", self.fill))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        width, height = (round(side * self._draw(self.size, dice)) for side in picture.size)
        x, y = (dice.integer(0, side - 1, self.distribution) for side in picture.size)
        left, top = x - width // 2, y - height // 2
        return picture.painted((left, top, left + width, top + height), self.fill)


@dataclass(frozen=True)
class Erase(RandomOp):
    """Paints a box of random area and shape that lies within the image."""

    name = "erase"
    moves_pixels = False
    area: Range = (0.02, 0.33)
    _: KW_ONLY
    ratio: Range = (0.3, 3.3)
    fill: Colour = BLACK

    def __post_init__(self) -> None:
        self._settle_range("area", 0.0001, 1)
        self._settle_range("ratio", 0.01, 100)
        self._settle("fill", as_colour("fill", self.fill))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        box = random_box(picture.size, self.area, self.ratio, dice)
        return picture.painted(box, self.fill) if box else picture


@dataclass(frozen=True)
class FaceMask(RandomOp):
    """Paints everything below a random fraction of the height, as a mask hides an aligned face."""

    name = "face_mask"
    moves_pixels = False
    top: Range = (0.55, 0.7)
    _: KW_ONLY
    fill: Colour = GREY

    def __post_init__(self) -> None:
        self._settle_range("top", 0, 1)
        self._settle("fill", as_colour("fill", self.fill))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        width, height = picture.size
        first, stop = (int(height * fraction) for fraction in self.top)
        return picture.painted((0, dice.integer(first, max(first, stop - 1)), width, height), self.fill)


@dataclass(frozen=True)
class BlackoutCrop(RandomOp):
    """Paints everything outside a box of random area and shape, so that a face stays aligned."""

    name = "blackout_crop"
    moves_pixels = False
    area: Range = (0.2, 1)
    _: KW_ONLY
    ratio: Range = CAMERA_RATIOS
    fill: Colour = BLACK

    def __post_init__(self) -> None:
        self._settle_range("area", 0.0001, 1)
        self._settle_range("ratio", 0.01, 100)
        self._settle("fill", as_colour("fill", self.fill))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        box = random_box(picture.size, self.area, self.ratio, dice) or middle_box(picture.size, self.ratio)
        margins = (box[0], box[1], picture.size[0] - box[2], picture.size[1] - box[3])
        return picture.cropped(box).padded(margins, self.fill)
