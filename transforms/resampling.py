"""Antialiased resizing: a SIMD library where it is installed and has the filter, Pillow otherwise."""

from __future__ import annotations

import functools
import math
import threading
from typing import Any

import numpy as np
from PIL.Image import Resampling

from transforms.channels import from_pillow, to_pillow
from transforms.geometry import FractionalBox, Size

try:
    import cykooz_resizer as simd
except ImportError:  # It has no wheel for Linux on Arm.
    simd = None  # type: ignore[assignment]

_SIMD_FILTERS = {"lanczos": "lanczos3", "bicubic": "catmull_rom", "bilinear": "bilinear"}
_thread = threading.local()


def has_simd(filter: str) -> bool:
    """Whether the SIMD library resizes with this filter."""
    return simd is not None and filter in _SIMD_FILTERS


def resample(
    pixels: np.ndarray, size: Size, filter: str, box: FractionalBox | None = None, *, rgbx: bool = False
) -> np.ndarray:
    """`box` of `pixels`, or all of them, at `size`. As after a crop, pixels outside have no weight.

    With `rgbx`, the fourth channel is opaque everywhere, and the work of weighting by it is saved.
    """
    if box is None:
        box = (0, 0, pixels.shape[1], pixels.shape[0])
    else:
        left, top = int(box[0]), int(box[1])
        pixels = pixels[top : math.ceil(box[3]), left : math.ceil(box[2])]
        box = (box[0] - left, box[1] - top, box[2] - left, box[3] - top)
    if has_simd(filter):
        return _with_simd(pixels, size, _simd_options(filter, box, rgbx))
    return _with_pillow(pixels, size, filter, box)


@functools.lru_cache(maxsize=64)
def _simd_options(filter: str, box: FractionalBox, rgbx: bool) -> Any:
    return simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[filter]]),
        use_alpha=not rgbx,
        crop_box=simd.CropBox(box[0], box[1], box[2] - box[0], box[3] - box[1]),
    )


def _with_simd(pixels: np.ndarray, size: Size, options: Any) -> np.ndarray:
    # A resizer keeps its scratch memory from one image to the next, so threads must not share one.
    if not hasattr(_thread, "resizer"):
        _thread.resizer = simd.Resizer()
    height, width, channels = pixels.shape
    kind = simd.PixelType["U8" if channels == 1 else f"U8x{channels}"]
    result = simd.ImageData(*size, kind)
    _thread.resizer.resize(simd.ImageData(width, height, kind, pixels.tobytes()), result, options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(size[1], size[0], channels)


def _with_pillow(pixels: np.ndarray, size: Size, filter: str, box: FractionalBox) -> np.ndarray:
    return from_pillow(to_pillow(pixels).resize(size, Resampling[filter.upper()], box))
