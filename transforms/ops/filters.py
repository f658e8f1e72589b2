"""Ops that leave images out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from transforms.geometry import Size
from transforms.ops.base import SizedOp

if TYPE_CHECKING:
    from transforms.picture import Picture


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
