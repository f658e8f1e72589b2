"""Ops that resample."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from transforms.checks import check_integer, check_name, check_number
from transforms.errors import SetupError
from transforms.geometry import MAX_SIDE, Size
from transforms.ops.base import Op, SizedOp
from transforms.ops.crop import CenterCrop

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
class ResizeBucket(Op):
    """Trims and resizes to the nearest shape of about the area of this square, in multiples of `step`."""

    name = "resize_bucket"
    side: int
    step: int = 64
    max_ratio: float = 4
    filter: str = "lanczos"

    def __post_init__(self) -> None:
        check_integer("side", self.side, 1, MAX_SIDE)
        check_integer("step", self.step, 1, MAX_SIDE)
        if self.side % self.step:
            raise SetupError(f"side must be a multiple of step, which is {self.step}, not {self.side}.")
        check_number("max_ratio", self.max_ratio, 1, 100)
        check_name("filter", self.filter, FILTERS)

    @functools.cached_property
    def buckets(self) -> list[Size]:
        """For each short side, the longest long side that keeps within the area; lying and standing."""
        shorts = range(self.side, 0, -self.step)
        lying = [(self.side**2 // short // self.step * self.step, short) for short in shorts]
        lying = [(long, short) for long, short in lying if long <= self.max_ratio * short]
        return [*lying, *((short, long) for long, short in lying[1:])]

    def output_size(self, size: Size) -> Size:
        return min(
            self.buckets, key=lambda bucket: abs(math.log(bucket[0] * size[1] / (bucket[1] * size[0])))
        )

    def apply(self, picture: Picture) -> Picture:
        bucket, size = self.output_size(picture.size), picture.size
        tight = 0 if size[0] * bucket[1] <= size[1] * bucket[0] else 1
        part = picture.cropped(CenterCrop(*scaled(bucket, size[tight], bucket[tight])).box(size))
        return part.resized(bucket, self.filter)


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
