"""Reading many entries of a packed file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter

import numpy as np

from beam_pipelines import storage
from beam_pipelines.sources.base import Entry
from transforms.sample import Origin, Sample

_GAP_BYTES = 4096
_BLOCK_BYTES = 256 << 10  # It stays in the CPU's cache while its entries are cut out.


def read_entries(path: str, entries: Sequence[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Each entry with its stored bytes, or fewer where the file ends."""
    ranges = [(path, entry.offset, entry.size) for entry in entries]
    return zip(entries, storage.stream_ranges(ranges), strict=True)


def read_blocks(path: str, entries: Sequence[Entry]) -> Iterator[tuple[Sequence[Entry], bytes, int]]:
    """Entries that lie close together, with the bytes that hold them and the offset of those."""
    starts, sizes = (np.fromiter(map(attrgetter(name), entries), np.int64) for name in ("offset", "size"))
    gaps = starts[1:] - (stops := starts + sizes)[:-1]
    is_apart = (gaps < 0) | (gaps > _GAP_BYTES) | (np.diff(starts // _BLOCK_BYTES) > 0)
    firsts = np.flatnonzero(np.append(len(entries) > 0, is_apart))
    ends = np.append(firsts[1:], len(entries))[: len(firsts)]
    offsets = starts[firsts].tolist()
    blocks = storage.stream_ranges(
        list(zip(repeat(path), offsets, (stops[ends - 1] - starts[firsts]).tolist()))
    )
    return zip(
        map(entries.__getitem__, map(slice, firsts.tolist(), ends.tolist())), blocks, offsets, strict=True
    )


def located(sample: Sample, path: str, offset: int, stored: bytes) -> Sample:
    """Gives a sample its origin, if its file stands verbatim in the bytes that are `stored` at `offset`."""
    if data := sample.data:
        # A search for all of the file would first have to prepare a long needle.
        at = stored.find(data[:32])
        if stored.startswith(data, at) or (at := stored.find(data)) >= 0:
            sample.origin = Origin(path, offset + at, data)
    return sample
