"""Random ops that imitate a worse camera or a worse copy."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from transforms.checks import check_integer, check_name
from transforms.dice import Dice, Range
from transforms.ops.base import RangedOp
from transforms.ops.resize import FILTERS

if TYPE_CHECKING:
    from transforms.picture import Picture

_RANDOM_FILTERS = ("nearest", "bilinear", "box", "bicubic", "lanczos")


@dataclass(frozen=True)
class Blur(RangedOp):
    """Blurs with a Gaussian whose standard deviation is `radius` pixels."""

    name = "blur"
    moves_pixels = False
    radius: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("radius", 0, 1000)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour, damage

        return colour.recoloured(picture, damage.blur, self._draw(self.radius, dice))


@dataclass(frozen=True)
class Noise(RangedOp):
    """Adds Gaussian noise whose standard deviation is `sigma` levels."""

    name = "noise"
    moves_pixels = False
    sigma: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("sigma", 0, 255)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour, damage

        return colour.recoloured(picture, damage.noise, self._draw(self.sigma, dice), dice.word())


@dataclass(frozen=True)
class JpegDamage(RangedOp):
    """Compresses as JPEG and decodes again."""

    name = "jpeg"
    moves_pixels = False
    quality: tuple[int, int]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("quality", 1, 100)
        for bound in self.quality:
            check_integer("quality", bound, 1, 100)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour, damage

        return colour.recoloured(picture, damage.jpeg, dice.integer(*self.quality, self.distribution))


@dataclass(frozen=True)
class DownUp(RangedOp):
    """Shrinks to a fraction of the size, and enlarges again."""

    name = "down_up"
    moves_pixels = False
    scale: Range
    _: KW_ONLY
    filter: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("scale", 0.001, 1)
        check_name("filter", self.filter, ("random", *FILTERS))

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        scale = self._draw(self.scale, dice)
        width, height = (max(1, int(side * scale)) for side in picture.size)
        filters = _RANDOM_FILTERS if self.filter == "random" else (self.filter,)
        return picture.resized((width, height), dice.pick(filters)).resized(picture.size, dice.pick(filters))
