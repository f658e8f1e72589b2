"""Ops that resample."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from transforms.checks import check_integer, check_name
from transforms.errors import SetupError
from transforms.geometry import MAX_SIDE, Size
from transforms.ops.base import Op, SizedOp

if TYPE_CHECKING:
    from transforms.picture import Picture

FILTERS = ("lanczos", "bicubic", "bilinear", "hamming", "box", "nearest")


def scaled(size: Size, numerator: int, denominator: int) -> Size:
    """`size` times a fraction, to the nearest pixel with halves rounded up, and never less than one."""
    width, height = (max(1, (2 * side * numerator + denominator) // (2 * denominator)) for side in size)
    return width, height


@dataclass(frozen=True)
class Resize(SizedOp):
    """Resizes to exactly this size, stretching if need be."""

    name = "resize"
    filter: str = "lanczos"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("filter", self.filter, FILTERS)

    def output_size(self, size: Size) -> Size:
        return self.size

    def apply(self, picture: Picture) -> Picture:
        return picture.resized(self.size, self.filter)


@dataclass(frozen=True)
class ResizeShort(Op):
    """Resizes so that the short side has this length, keeping the shape."""

    name = "resize_short"
    side: int
    filter: str = "lanczos"

    def __post_init__(self) -> None:
        check_integer("side", self.side, 1, MAX_SIDE)
        check_name("filter", self.filter, FILTERS)

    def output_size(self, size: Size) -> Size:
        return scaled(size, self.side, min(size))

    def apply(self, picture: Picture) -> Picture:
        return picture.resized(self.output_size(picture.size), self.filter)


@dataclass(frozen=True)
class ResizeLong(ResizeShort):
    """Resizes so that the long side has this length, keeping the shape."""

    name = "resize_long"

    def output_size(self, size: Size) -> Size:
        return scaled(size, self.side, max(size))


@dataclass(frozen=True)
class ResizePow2(Op):
    """Resizes every image to one size: the powers of two nearest to the median width and height."""

    name = "resize_pow2"
    filter: str = "lanczos"

    def __post_init__(self) -> None:
        check_name("filter", self.filter, FILTERS)

    def resolved(self, sizes: Sequence[Size]) -> Resize:
        """The resize for a dataset whose images reach this op with these sizes."""
        if not sizes:
            raise SetupError(f"{self.name}: no image that was measured gets this far. Use resize(N) instead.")
        # Nearest on a log scale: 181 goes down to 128, and 182 up to 256.
        width, height = (2 ** round(math.log2(statistics.median(side))) for side in zip(*sizes, strict=True))
        return Resize(width, height, self.filter, p=self.p)

    def apply(self, picture: Picture) -> Picture:
        raise SetupError(f"{self.name} needs the dataset's sizes: use recipe.resolved(sizes) first.")
