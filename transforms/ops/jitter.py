"""Random ops that change colours. They keep the number of channels, and alpha as it is."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

from transforms.checks import check_switch
from transforms.dice import Dice, Range
from transforms.errors import SetupError
from transforms.ops.base import RangedOp

if TYPE_CHECKING:
    from transforms.picture import Picture

_MAX_FACTOR = 10


@dataclass(frozen=True)
class _FactorOp(RangedOp):
    """An op with one factor, which changes nothing at 1."""

    moves_pixels = False
    factor: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("factor", 0, _MAX_FACTOR, around=1)


@dataclass(frozen=True)
class Brightness(_FactorOp):
    """Multiplies every level."""

    name = "brightness"

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour

        return colour.recoloured(picture, colour.brightness, self._draw(self.factor, dice))


@dataclass(frozen=True)
class AddLight(RangedOp):
    """Adds one amount to every level: brightness as TensorFlow means it."""

    name = "add_light"
    moves_pixels = False
    levels: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("levels", -255, 255, around=0)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour

        return colour.recoloured(picture, colour.add_light, self._draw(self.levels, dice))


@dataclass(frozen=True)
class Contrast(_FactorOp):
    """Scales each level's distance from the mean luma, or from its channel's mean."""

    name = "contrast"
    _: KW_ONLY
    per_channel: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("per_channel", self.per_channel)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour

        kernel = colour.channel_contrast if self.per_channel else colour.contrast
        return colour.recoloured(picture, kernel, self._draw(self.factor, dice))


@dataclass(frozen=True)
class Saturation(_FactorOp):
    """Scales each pixel's distance from its luma, or the S of HSV."""

    name = "saturation"
    _: KW_ONLY
    hsv: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("hsv", self.hsv)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour

        kernel = colour.hsv_saturation if self.hsv else colour.saturation
        return colour.recoloured(picture, kernel, self._draw(self.factor, dice))


@dataclass(frozen=True)
class Hue(RangedOp):
    """Turns the colour wheel by a fraction of a full turn."""

    name = "hue"
    moves_pixels = False
    turns: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_range("turns", -0.5, 0.5, around=0)

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour

        return colour.recoloured(picture, colour.hue, self._draw(self.turns, dice))


@dataclass(frozen=True)
class ColorJitter(RangedOp):
    """Changes brightness, contrast, saturation and hue, in random order."""

    name = "color_jitter"
    moves_pixels = False
    _NEUTRAL: ClassVar = {"brightness": (1, 1), "contrast": (1, 1), "saturation": (1, 1), "hue": (0, 0)}
    brightness: Range = (1, 1)
    contrast: Range = (1, 1)
    saturation: Range = (1, 1)
    hue: Range = (0, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for factor in ("brightness", "contrast", "saturation"):
            self._settle_range(factor, 0, _MAX_FACTOR, around=1)
        self._settle_range("hue", -0.5, 0.5, around=0)
        if not self._changing():
            raise SetupError(
                "Give brightness, contrast, saturation or hue, as in color_jitter(0.4, 0.4, 0.4)."
            )

    def augment(self, picture: Picture, dice: Dice) -> Picture:
        from transforms.kernels import colour

        changes = [(name, self._draw(getattr(self, name), dice)) for name in dice.shuffled(self._changing())]
        return colour.recoloured(picture, colour.in_turn, changes)

    def _changing(self) -> list[str]:
        return [name for name, neutral in self._NEUTRAL.items() if getattr(self, name) != neutral]
