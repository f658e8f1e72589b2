"""Ops that add margins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from transforms.checks import Colour, as_colour, check_integer, check_name
from transforms.geometry import MAX_SIDE, Box, Size
from transforms.ops.base import Op, SizedOp
from transforms.ops.resize import FILTERS, scaled

if TYPE_CHECKING:
    from transforms.picture import Picture

BLACK = (0, 0, 0)


def centred(picture: Picture, size: Size, fill: Colour) -> Picture:
    """The picture in the middle of a canvas of `size`. An odd pixel goes to the right or the bottom."""
    across, down = size[0] - picture.size[0], size[1] - picture.size[1]
    return picture.padded((across // 2, down // 2, across - across // 2, down - down // 2), fill)


@dataclass(frozen=True)
class Pad(Op):
    """Adds margins. `top` and `right` default to `left`, and `bottom` to `top`."""

    name = "pad"
    left: int
    top: int | None = None
    right: int | None = None
    bottom: int | None = None
    fill: Colour = BLACK

    def __post_init__(self) -> None:
        for field, margin in zip(("left", "top", "right", "bottom"), self.margins, strict=True):
            check_integer(field, margin, 0, MAX_SIDE)
        self._settle("fill", as_colour("fill", self.fill))

    @property
    def margins(self) -> Box:
        top = self.left if self.top is None else self.top
        right = self.left if self.right is None else self.right
        return self.left, top, right, top if self.bottom is None else self.bottom

    def output_size(self, size: Size) -> Size:
        left, top, right, bottom = self.margins
        return left + size[0] + right, top + size[1] + bottom

    def apply(self, picture: Picture) -> Picture:
        return picture.padded(self.margins, self.fill)


@dataclass(frozen=True)
class PadSquare(Op):
    """Pads the short side to the length of the long one."""

    name = "pad_square"
    fill: Colour = BLACK

    def __post_init__(self) -> None:
        self._settle("fill", as_colour("fill", self.fill))

    def output_size(self, size: Size) -> Size:
        return max(size), max(size)

    def apply(self, picture: Picture) -> Picture:
        return centred(picture, self.output_size(picture.size), self.fill)


@dataclass(frozen=True)
class Letterbox(SizedOp):
    """Resizes to fit inside this size without distortion, and pads the rest."""

    name = "letterbox"
    fill: Colour = BLACK
    filter: str = "lanczos"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle("fill", as_colour("fill", self.fill))
        check_name("filter", self.filter, FILTERS)

    def output_size(self, size: Size) -> Size:
        return self.size

    def apply(self, picture: Picture) -> Picture:
        tight = 0 if self.size[0] * picture.size[1] <= self.size[1] * picture.size[0] else 1
        inner = scaled(picture.size, self.size[tight], picture.size[tight])
        return centred(picture.resized(inner, self.filter), self.size, self.fill)
