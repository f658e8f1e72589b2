"""Random ops that move the picture within its frame."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from transforms.checks import Colour, as_colour, check_name, check_switch
from transforms.dice import Dice, Range
from transforms.errors import SetupError
from transforms.ops.base import RandomOp, RangedOp
from transforms.ops.pad import BLACK

if TYPE_CHECKING:
    from transforms.picture import Picture


@dataclass(frozen=True)
class Flip(RandomOp):
    """Mirrors left to right, or top to bottom."""

    name = "flip"
    axis: str = "horizontal"
    p: float = field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        check_name("axis", self.axis, ("horizontal", "vertical"))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        return picture.flipped(self.axis == "horizontal")


@dataclass(frozen=True)
class Affine(RangedOp):
    """Shifts, rotates, shears and zooms, in one resampling."""

    name = "affine"
    _: KW_ONLY
    shift: Range = (0, 0)
    rotate: Range = (0, 0)
    shear: Range = (0, 0)
    zoom: Range = (1, 1)
    stretch: bool = False
    fill: Colour | str = BLACK
    filter: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("shift", -1, 1, around=0)
        self._settle_range("rotate", -360, 360, around=0)
        self._settle_range("shear", -45, 45, around=0)
        self._settle_range("zoom", 0.25, 4, around=1)
        if (self.shift, self.rotate, self.shear, self.zoom) == ((0, 0), (0, 0), (0, 0), (1, 1)):
            raise SetupError("Give shift, rotate, shear or zoom, as in affine(rotate=10).")
        check_switch("stretch", self.stretch)
        if isinstance(self.fill, str):
            check_name("fill", self.fill, ("edge",))
        else:
            self._settle("fill", as_colour("fill", self.fill))
        check_name("filter", self.filter, ("bilinear", "bicubic", "nearest"))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels.warp import affine

        x, y = (side * self._draw(self.shift, dice) for side in picture.size)
        zoom = self._draw(self.zoom, dice)
        return affine(
            picture,
            shift=(x, y),
            rotate=self._draw(self.rotate, dice),
            shear=self._draw(self.shear, dice),
            zoom=(zoom, self._draw(self.zoom, dice) if self.stretch else zoom),
            fill=None if isinstance(self.fill, str) else self.fill,
            filter=self.filter,
        )
