"""Telling image files by their content. Nothing heavy is imported here."""

from __future__ import annotations

import re

SNIFF_BYTES = 32
"""How much of a file `sniff` looks at."""

_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    # Two letters alone would match text, so the length of the second header counts too.
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "pnm": rb"P[1-6]\s+(?:#|\d+\s)",
    "avif": rb"....ftyp(?:.{4}){0,5}avi[fs]",
    "heic": rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
    "jpeg2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n",
    "jxl": rb"\0\0\0\x0cJXL \r\n\x87\n",
    "psd": rb"8BPS\0\x01",
    "qoi": rb"qoif.{8}[\x03\x04]",
}
_ANY = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), pattern) for name, pattern in _SIGNATURES.items()), re.DOTALL
)


def sniff(data: bytes) -> str | None:
    """The name of the image format that `data` starts like, or None."""
    found = _ANY.match(data, 0, SNIFF_BYTES)
    return found.lastgroup if found else None
