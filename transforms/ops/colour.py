"""Ops that change colours. They keep the number of channels, and alpha as it is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from transforms.ops.base import Op

if TYPE_CHECKING:
    from transforms.picture import Picture


@dataclass(frozen=True)
class Grayscale(Op):
    """Sets red, green and blue to their luma."""

    name = "grayscale"
    moves_pixels = False

    def apply(self, picture: Picture) -> Picture:
        from transforms.channels import from_pillow, to_pillow

        if picture.channels == 1:
            return picture
        image = to_pillow(picture.pixels())
        grey = image.convert("LA" if picture.channels == 4 else "L")
        return picture.with_pixels(from_pillow(grey.convert(image.mode)))


@dataclass(frozen=True)
class SwapRedBlue(Op):
    """Turns RGB into BGR, or back."""

    name = "swap_rb"
    moves_pixels = False

    def apply(self, picture: Picture) -> Picture:
        if picture.channels == 1:
            return picture
        return picture.with_pixels(picture.pixels()[:, :, [2, 1, 0, 3][: picture.channels]])
