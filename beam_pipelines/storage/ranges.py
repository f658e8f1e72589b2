"""Parts of files, with few, large reads for those that lie close together."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Iterator, Sequence

from beam_pipelines.storage.concurrency import concurrently
from beam_pipelines.storage.paths import Range, is_local
from beam_pipelines.storage.stores import store_of

_LOCAL_GAP_BYTES = 64 << 10
_REMOTE_GAP_BYTES = 256 << 10
"""Reading through a smaller gap is cheaper than asking again."""


def read_range(path: str, offset: int, size: int) -> bytes:
    """Exactly the bytes asked for, or fewer where the file ends."""
    if is_local(path):
        return _read_local([(path, offset, size)])[0]
    return store_of(path).read_range(path, offset, size) if size else b""


def read_ranges(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    """`read_range` for each range, all local or all remote. Ranges in storage order are the cheapest."""
    if not ranges or is_local(ranges[0][0]):
        return _read_local(ranges)
    return [
        block[offset - start : offset - start + size]
        for members, start, block in read_spans(ranges, 8 << 20)
        for _, offset, size in ranges[members]
    ]


def read_spans(ranges: Sequence[tuple[str, int, int]], span_bytes: int) -> Iterator[tuple[slice, int, bytes]]:
    """Which of `ranges` share each read of about `span_bytes` at most, its offset, and its bytes."""
    return concurrently(
        lambda span: (span[0], span[1].offset, read_range(*span[1])),
        _spans(ranges, span_bytes),
        at=ranges[0][0] if ranges else "",
        size=lambda span: span[1].size,
    )


def _spans(ranges: Sequence[tuple[str, int, int]], span_bytes: int) -> Iterator[tuple[slice, Range]]:
    first = 0
    while first < len(ranges):
        path, low, size = ranges[first]
        high, stop = low + size, first + 1
        gap = _LOCAL_GAP_BYTES if is_local(path) else _REMOTE_GAP_BYTES
        while stop < len(ranges) and high - low < span_bytes:
            other, offset, size = ranges[stop]
            if other != path or offset > high + gap or offset + size < low - gap:
                break
            low, high, stop = min(low, offset), max(high, offset + size), stop + 1
        yield slice(first, stop), Range(path, low, high - low)
        first = stop


def _read_local(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    parts = []
    for path, of_file in itertools.groupby(ranges, operator.itemgetter(0)):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for _, offset, size in of_file:
                part = os.pread(descriptor, size, offset)
                while len(part) < size and (
                    more := os.pread(descriptor, size - len(part), offset + len(part))
                ):
                    part += more
                parts.append(part)
        finally:
            os.close(descriptor)
    return parts
