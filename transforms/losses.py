"""What decoding takes from a file, so that a job can look at a few and say so."""

from __future__ import annotations

import contextlib

import numpy as np

from transforms.decoding import Decoding, FilePicture
from transforms.dice import Range
from transforms.errors import BadImage
from transforms.formats import pillow
from transforms.formats.profiles import profile_of
from transforms.headers import sniff

_FEW_LEVELS = 32
"""What 13 bits come to, taken for 16."""


def ignored_profile(data: bytes, decoding: Decoding) -> str | None:
    """The name of a file's colour profile, if that is not sRGB and is not applied."""
    format = None if decoding.srgb else sniff(data)
    profile = profile_of(data, format) if format else None
    return profile.name if profile else None


def is_deep(data: bytes) -> bool:
    """Whether a file has levels of more than 8 bits, to which `pixel_range` applies."""
    with contextlib.suppress(BadImage), pillow.opened(data, sniff(data) or "") as image:
        return pillow.is_deep(image)
    return False


def lost_levels(data: bytes, decoding: Decoding) -> Range | None:
    """The lowest and highest level of a deep file whose picture comes out nearly black or white."""
    if not is_deep(data):
        return None
    with contextlib.suppress(BadImage):
        picture = FilePicture(data, decoding)
        pixels, levels = picture.pixels()[:, :, :3], pillow.deep_levels(data, picture.header.format)
        levels = levels[np.isfinite(levels)]
        # A page of print is nearly white too, but then most of it has one level in the file as well.
        white = np.mean(pixels >= 255 - _FEW_LEVELS) > 0.9 and np.mean(levels == levels.max(initial=0)) < 0.5
        if (white or pixels.max() <= _FEW_LEVELS) and levels.size and levels.min() < levels.max():
            return float(levels.min()), float(levels.max())
    return None
