"""Headers and pixels through Pillow, kept quiet and held to the one format that the content names."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from transforms.channels import from_pillow
from transforms.errors import BadImage
from transforms.formats.header import Header, exif_orientation

# Naming the plugin keeps out those that run other programs, such as EPS.
_PLUGINS = {
    "avif": "Avif",
    "bmp": "Bmp",
    "gif": "Gif",
    "jpeg": "Jpeg",
    "jpeg2000": "Jpeg2K",
    "png": "Png",
    "pnm": "Ppm",
    "psd": "Psd",
    "qoi": "Qoi",
    "tiff": "Tiff",
    "webp": "WebP",
}
_TIFF_BITS = 258

# Without a handler, Python prints what the TIFF plugin logs just before it raises.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_header(data: bytes, format: str) -> Header:
    """The header of a file that is never ordinary."""
    with opened(data, format) as image:
        # A TIFF has no such entry: Pillow turns it upright by itself, size and all.
        exif = image.info.get("exif")
        orientation = exif_orientation(exif) if isinstance(exif, bytes) else 1
        lossy = (
            format == "avif"
            or (format == "webp" and _is_lossy_webp(data))
            or image.info.get("compression") in ("jpeg", "tiff_jpeg")
        )
        return Header(format, image.size, orientation, lossy, 0)


def decode(data: bytes, format: str, colour_key: tuple[int, ...] | None = None) -> np.ndarray:
    """The stored pixels of the first frame: grey, RGB or RGBA. Those of `colour_key` are transparent."""
    with opened(data, format) as image:
        return _pixels(image, colour_key)


def decode_jpeg(data: bytes, reduction: int) -> np.ndarray:
    """The stored pixels, with each side divided by `reduction` and rounded up."""
    with opened(data, "jpeg") as image:
        image.draft(None, (image.width // reduction, image.height // reduction))
        return _pixels(image, None)


@contextlib.contextmanager
def opened(data: bytes, format: str) -> Iterator[Any]:
    """The image, not yet decoded. Whatever goes wrong with it in the block becomes a BadImage."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        reader = _reader(format)
        try:
            # Not Image.open, whose own pixel limit would overrule the user's.
            yield reader(io.BytesIO(data))
        except MemoryError:
            raise
        except Exception as error:  # Damaged files make Pillow's plugins raise nearly anything.
            raise BadImage(f"cannot decode {format.upper()}: {error}") from None


@functools.cache
def _reader(format: str) -> Any:
    try:
        name = _PLUGINS[format]
        plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    except (KeyError, ImportError):
        raise BadImage(f"{format.upper()} is not supported: convert it to JPEG or PNG first") from None
    if format == "tiff":
        # libtiff writes its errors to stderr, and Pillow offers no switch.
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)
    return getattr(plugin, f"{name}ImageFile")


def _pixels(image: Image.Image, colour_key: tuple[int, ...] | None) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        levels = from_pillow(image)
        pixels = _to_8_bits(levels, getattr(image, "tag_v2", {}).get(_TIFF_BITS, (16,))[0])
    else:
        image.load()
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        levels = pixels = from_pillow(image if image.mode == mode else image.convert(mode))
    if colour_key is None:
        return pixels
    alpha = (levels != colour_key).any(axis=2) * np.uint8(255)
    return np.dstack([np.broadcast_to(pixels, (*alpha.shape, 3)), alpha])


def _to_8_bits(levels: np.ndarray, bits: int) -> np.ndarray:
    """Scales deep grey, which Pillow's own conversion would clip."""
    scaled = np.nan_to_num(levels.astype(np.float32), copy=False)
    if levels.dtype.kind == "f":
        white = 1 if scaled.max() <= 1 else 255
    else:
        # 32-bit files mostly hold 16-bit levels.
        white = 2 ** min(bits, 16) - 1 if scaled.max() < 2**16 else 2**31 - 1
    return np.rint(scaled.clip(0, white) * (255 / white)).astype(np.uint8)


def _is_lossy_webp(data: bytes) -> bool:
    """Whether the first frame is a `VP8 ` chunk rather than a `VP8L` one."""
    at = 12
    while (kind := data[at : at + 4]) not in (b"VP8 ", b"VP8L", b""):
        length = int.from_bytes(data[at + 4 : at + 8], "little")
        # An animation frame holds its chunks after 16 bytes of its own.
        at += 8 + (16 if kind == b"ANMF" else length + length % 2)
    return kind == b"VP8 "
