"""Bytes as text, in the encodings that editors and spreadsheets save."""

from __future__ import annotations

import codecs

GUESSED_ENCODING = "cp1252"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", GUESSED_ENCODING)
"""Among more code pages than one, a few accents are too little to choose by."""


def encoding_of(data: bytes) -> str | None:
    """Python's name for it. None if the bytes are no text."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    return codecs.lookup(found).name.replace("ascii", "utf-8") if found else None


def as_text(data: bytes) -> str:
    """A small file, or the start of one."""
    return data.decode(encoding_of(data) or "utf-8", "replace")
