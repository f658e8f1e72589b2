"""Finding records in any byte range of a RecordIO file.

A writer cuts a record wherever it holds the magic number at a multiple of 4. So every aligned magic starts a
chunk, and records can be found without trusting a single length field.
"""

from __future__ import annotations

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.recordio import FIRST, FRAME, HEADER, LENGTH, MAGIC, join
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES

_HEAD = np.dtype(
    [
        ("magic", "V4"),
        ("word", "<u4"),
        ("vector", "<u4"),
        ("scalar", "<f4"),
        ("id", "<u8"),
        ("", "V8"),
        ("first", "<f4"),
    ]
)
"""What a record starts with. `first` is the first element of the label vector, if there is one."""
_BLOCK = 1 << 21

RECORD = np.dtype(
    [*((name, "i8") for name in ("offset", "size", "payload", "vector")), ("label", "f4"), ("id", "u8")]
)
"""`size` is the stored one, `vector` the length of the label vector, and `label` the first of the labels."""
Record = tuple[int, int, int, int, float, int]
"""One of those."""
DAMAGED = -1
"""The payload size of a stretch of bytes that is no record."""


def records(path: str, start: int, stop: int, file_size: int) -> np.ndarray:
    """The records that start in `[start, stop)`, each followed by any damage up to the next record.

    Ranges that tile a file give every record and every damaged stretch exactly once.
    """
    starts, heads = _starts(path, start, stop, file_size)
    offsets, ends = starts[:-1], starts[1:]
    lengths = heads["word"].astype(np.int64)
    sizes = FRAME.size + lengths
    for at in np.flatnonzero(lengths > LENGTH):  # It is in several chunks.
        most = min(int(ends[at] - offsets[at]), 2 * MAX_SAMPLE_BYTES)
        record, sizes[at] = join(storage.read_range(path, int(offsets[at]), most))
        lengths[at] = len(record)
        heads[at] = np.frombuffer((bytes(FRAME.size) + record[:28]).ljust(_HEAD.itemsize), _HEAD)[0]
    vectors = heads["vector"].astype(np.int64)
    payloads = lengths - HEADER.size - 4 * vectors
    labels = np.where(vectors, heads["first"], heads["scalar"])
    is_sound = (payloads >= 0) & (offsets + sizes <= ends)
    sound = np.rec.fromarrays([offsets, sizes, payloads, vectors, labels, heads["id"]], RECORD).compress(
        is_sound
    )
    # Where each record's own bytes end. Damage at the start of the file follows no record.
    after = np.append(starts[0] if start else 0, np.where(is_sound, offsets + sizes + -sizes % 4, offsets))
    damaged = np.zeros(np.count_nonzero(is_short := after < starts), RECORD)
    damaged["offset"], damaged["size"], damaged["payload"] = (
        after[is_short],
        (starts - after)[is_short],
        DAMAGED,
    )
    return np.insert(np.asarray(sound, RECORD), sound["offset"].searchsorted(damaged["offset"]), damaged)


def _starts(path: str, start: int, stop: int, file_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where records start, and then the next start or the end of the file. Also those records' heads."""
    places, heads = [np.zeros(0, np.int64)], [np.zeros((0, _HEAD.itemsize // 4), "<u4")]
    position, owned, end = start, start == 0, file_size
    while position < end and (owned or position < stop):
        # Past the range only the next start is wanted: it is near, unless there is damage.
        size = min(_BLOCK, max(abs(stop - position), 1 << 15) & ~3)
        block = storage.read_range(path, position, size + _HEAD.itemsize).ljust(size + _HEAD.itemsize, b"\0")
        words = np.frombuffer(block, "<u4")
        found = np.flatnonzero(words[: size // 4] == int.from_bytes(MAGIC, "little"))
        found = found[words[found + 1] >> 29 <= FIRST]
        inside = int((at := position + 4 * found).searchsorted(stop))
        places.append(at[:inside])
        heads.append(words[found[:inside, None] + np.arange(_HEAD.itemsize // 4)])
        if inside < len(found):
            end = int(at[inside])
        position, owned = position + size, owned or inside > 0
    return np.concatenate([*places, [end]]), np.concatenate(heads).view(_HEAD)[:, 0]
