"""Headers and pixels through Pillow, kept quiet and held to the one format that the content names."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from transforms.channels import from_pillow
from transforms.dice import Range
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
# Pillow keeps only the high byte of 16-bit colour. Told the wrong byte order, it keeps the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_ORDER.items()
} | {"LA;16B": "ARGB"}

# Without a handler, Python prints what the TIFF plugin logs just before it raises.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_header(data: bytes, format: str) -> Header:
    """The header of a file that is never ordinary."""
    with opened(data, format) as image:
        # A TIFF has no such entry: Pillow turns it upright by itself, size and all.
        exif = image.info.get("exif")
        orientation = exif_orientation(exif) if isinstance(exif, bytes) else 1
        lossy = (
            format in ("avif", "heic")
            or (format == "webp" and _is_lossy_webp(data))
            or image.info.get("compression") in ("jpeg", "tiff_jpeg")
        )
        return Header(format, image.size, orientation, lossy, 0)


def decode(
    data: bytes, format: str, pixel_range: Range | None = None, colour_key: tuple[int, ...] | None = None
) -> np.ndarray:
    """The stored pixels of the first frame: grey, RGB or RGBA. Those of `colour_key` are transparent.

    `pixel_range` has the levels of black and white in a file of more than 8 bits.
    """
    with opened(data, format) as image:
        if not (pixel_range and is_deep(image)):
            return _pixels(image, colour_key)
        plain = _pixels(image, colour_key)
    pixels = _scaled(deep_levels(data, format), *pixel_range)
    if plain.shape[2] < 4:
        return pixels
    return np.dstack([np.broadcast_to(pixels, (*plain.shape[:2], 3)), plain[:, :, 3]])


def is_deep(image: Any) -> bool:
    """Whether an image that is not yet decoded has levels of more than 8 bits that can be read."""
    return image.mode.startswith(("I", "F")) or _raw_mode(image) in _LOW_BYTES


def deep_levels(data: bytes, format: str) -> np.ndarray:
    """The grey or RGB numbers that a deep file stores."""
    with opened(data, format) as image, opened(data, format) as again:
        if (raw_mode := _raw_mode(image)) not in _LOW_BYTES:
            # Pillow stretches a PGM from its stated maximum to 16 bits.
            most = image.tile[0].args[-1] if format == "pnm" and image.tile[0].codec_name != "raw" else 65_535
            return from_pillow(image) if most == 65_535 else np.rint(from_pillow(image) * (most / 65_535))
        low = _LOW_BYTES[raw_mode]
        again.tile = [
            tile._replace(args=low if isinstance(tile.args, str) else (low, *tile.args[1:]))
            for tile in again.tile
        ]
        levels = from_pillow(image).astype(np.uint16) << 8 | from_pillow(again)
        return levels[:, :, : 1 if raw_mode.startswith("L") else 3]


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
    if format == "heic":
        try:
            return importlib.import_module("pillow_heif").HeifImageFile
        except ImportError:
            raise BadImage("HEIC needs an extra: pip install 'beam-pipelines[heic]'") from None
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
    highest = np.nan_to_num(levels).max()
    if levels.dtype.kind == "f":
        return _scaled(levels, 0, 1 if highest <= 1 else 255)
    # 32-bit files mostly hold 16-bit levels.
    return _scaled(levels, 0, 2 ** min(bits, 16) - 1 if highest < 2**16 else 2**31 - 1)


def _scaled(levels: np.ndarray, black: float, white: float) -> np.ndarray:
    above = np.nan_to_num(levels.astype(np.float32) - np.float32(black), copy=False)
    return np.rint(above.clip(0, white - black) * (255 / (white - black))).astype(np.uint8)


def _raw_mode(image: Any) -> str:
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if arguments and isinstance(arguments, tuple) else arguments)


def _is_lossy_webp(data: bytes) -> bool:
    """Whether the first frame is a `VP8 ` chunk rather than a `VP8L` one."""
    at = 12
    while (kind := data[at : at + 4]) not in (b"VP8 ", b"VP8L", b""):
        length = int.from_bytes(data[at + 4 : at + 8], "little")
        # An animation frame holds its chunks after 16 bytes of its own.
        at += 8 + (16 if kind == b"ANMF" else length + length % 2)
    return kind == b"VP8 "
