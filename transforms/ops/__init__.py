"""The table of ops: the name of each in a recipe, and its class."""

from __future__ import annotations

from transforms.ops import colour, crop, filters, pad, resize
from transforms.ops.base import Op

OPS: dict[str, type[Op]] = {
    op.name: op
    for op in (
        resize.Resize,
        resize.ResizeShort,
        resize.ResizeLong,
        resize.ResizePow2,
        crop.CenterCrop,
        crop.FixedCrop,
        crop.CropRatio,
        pad.Pad,
        pad.PadSquare,
        pad.Letterbox,
        filters.MinSize,
        colour.Grayscale,
        colour.SwapRedBlue,
    )
}
