"""ICC colour profiles."""

from __future__ import annotations

import contextlib
import functools
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from transforms.channels import from_pillow, to_pillow
from transforms.errors import BadImage
from transforms.formats import pillow

_MODES = {"GRAY": "L", "RGB ": "RGB", "CMYK": "CMYK"}
_ROUNDING = 2
"""In levels: by so much the many profiles of sRGB differ."""


class Profile(NamedTuple):
    """A profile under which levels mean other colours than in sRGB."""

    name: str
    mode: str
    to_srgb: Any

    def applied(self, pixels: np.ndarray, data: bytes, format: str) -> np.ndarray:
        """The `pixels` that were decoded from a file, in sRGB. They keep their channels and alpha."""
        if self.mode == "CMYK":
            with pillow.opened(data, format) as inks:
                return from_pillow(self.to_srgb.apply(inks))
        colours = self.to_srgb.apply(to_pillow(pixels).convert(self.mode))
        if pixels.shape[2] == 4:
            return np.dstack([from_pillow(colours), pixels[:, :, 3]])
        return from_pillow(colours.convert("L") if pixels.shape[2] == 1 else colours)


def profile_of(data: bytes, format: str) -> Profile | None:
    """None for sRGB, and for a profile that is missing, broken, or for another kind of pixel."""
    with contextlib.suppress(BadImage), pillow.opened(data, format) as image:
        profile = _parsed(icc) if (icc := image.info.get("icc_profile")) else None
        # Pillow opens 16-bit grey with alpha as RGBA.
        grey = Image.getmodebase(image.mode) == "L" or (format == "png" and data[25] == 4)
        if profile and profile.mode == ("CMYK" if image.mode == "CMYK" else "L" if grey else "RGB"):
            return profile
    return None


@functools.lru_cache(maxsize=16)
def _parsed(icc: bytes) -> Profile | None:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        mode = _MODES[source.profile.xcolor_space]
        # Optimised, Little CMS gets the dark levels of a grey profile wrong by ten and more.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        to_srgb = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    # Names are no guide, so a profile is judged by what it does to a cube of colours.
    cube = to_pillow((np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)).convert(mode)
    change = from_pillow(to_srgb.apply(cube)).astype(int) - from_pillow(cube.convert("RGB"))
    if mode != "CMYK" and np.abs(change).max() <= _ROUNDING:
        return None
    return Profile(source.profile.profile_description or "unnamed", mode, to_srgb)
