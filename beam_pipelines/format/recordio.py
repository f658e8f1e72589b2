"""MXNet's RecordIO framing. A record is cut wherever it holds the magic number at a multiple of 4."""

from __future__ import annotations

import itertools
import struct

MAGIC = b"\x0a\x23\xd7\xce"
FRAME = struct.Struct("<4sI")
"""The magic, then a word of 3 bits of kind and 29 of length."""
HEADER = struct.Struct("<IfQQ")
"""What a record starts with: the length of its label vector, its scalar label and two ids."""

WHOLE, FIRST, MIDDLE, LAST = range(4)
LENGTH = (1 << 29) - 1


def frame(record: bytes) -> bytes:
    """The chunks that hold a record of up to LENGTH bytes, padded to a multiple of 4."""
    cuts, at = [], -1
    while (at := record.find(MAGIC, at + 1)) >= 0:
        if at % 4 == 0:
            cuts.append(at)
    parts = [record[start + 4 : end] for start, end in itertools.pairwise([-4, *cuts, len(record)])]
    kinds = [FIRST, *[MIDDLE] * (len(cuts) - 1), LAST] if cuts else [WHOLE]
    chunks = (
        FRAME.pack(MAGIC, kind << 29 | len(part)) + part for kind, part in zip(kinds, parts, strict=True)
    )
    return b"".join(chunks) + bytes(-len(record) % 4)


def join(stored: bytes) -> tuple[bytes, int]:
    """The record whose chunks `stored` starts with, and their size; empty if they do not add up."""
    parts: list[bytes] = []
    position = 0
    while position + FRAME.size <= len(stored):
        magic, word = FRAME.unpack_from(stored, position)
        kind, end = word >> 29, position + FRAME.size + (word & LENGTH)
        if magic != MAGIC or end > len(stored) or kind not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)):
            break
        parts.append(stored[position + FRAME.size : end])
        if kind in (WHOLE, LAST):
            return MAGIC.join(parts), end
        position = end + -end % 4
    return b"", 0
