"""Reading many entries of a packed file with few, large reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.sources.base import Entry

_SPAN_BYTES = 4 << 20
_GAP_BYTES = 64 << 10
"""Reading through a smaller gap is cheaper than asking again."""


def read_spans(path: str, entries: Sequence[Entry]) -> Iterator[tuple[Sequence[Entry], int, bytes]]:
    """Entries that lie close together, in the order given, with an offset and the file's bytes from there."""
    return storage.concurrently(
        lambda span: (span[0], span[1], storage.read_range(path, *span[1:])),
        _spans(entries),
        at=path,
        size=lambda span: span[2],
    )


def read_entries(path: str, entries: Sequence[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Each entry with its stored bytes, or fewer where the file ends."""
    for span, base, block in read_spans(path, entries):
        for entry in span:
            yield entry, block[entry.offset - base : entry.offset - base + entry.size]


def _spans(entries: Sequence[Entry]) -> Iterator[tuple[Sequence[Entry], int, int]]:
    first = 0
    while first < len(entries):
        low = entries[first].offset
        high = low + entries[first].size
        stop = first + 1
        while stop < len(entries) and high - low < _SPAN_BYTES:
            entry = entries[stop]
            end = entry.offset + entry.size
            if entry.offset > high + _GAP_BYTES or end < low - _GAP_BYTES:
                break
            low, high, stop = min(low, entry.offset), max(high, end), stop + 1
        yield entries[first:stop], low, high - low
        first = stop
