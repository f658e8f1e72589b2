"""Reading many entries of a packed file with few, large reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.sources.base import Entry
from transforms.sample import Origin, Sample

_SPAN_BYTES = 4 << 20


def read_spans(path: str, entries: Sequence[Entry]) -> Iterator[tuple[Sequence[Entry], int, bytes]]:
    """Entries that lie close together, in the order given, with an offset and the file's bytes from there."""
    spans = storage.read_spans([(path, entry.offset, entry.size) for entry in entries], _SPAN_BYTES)
    return ((entries[members], offset, block) for members, offset, block in spans)


def read_entries(path: str, entries: Sequence[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Each entry with its stored bytes, or fewer where the file ends."""
    for span, base, block in read_spans(path, entries):
        for entry in span:
            yield entry, block[entry.offset - base : entry.offset - base + entry.size]


def located(sample: Sample, path: str, offset: int, stored: bytes) -> Sample:
    """Gives a sample its origin, if its file stands verbatim in the bytes that are `stored` at `offset`."""
    if data := sample.data:
        # A search for all of the file would first have to prepare a long needle.
        at = stored.find(data[:32])
        if stored.startswith(data, at) or (at := stored.find(data)) >= 0:
            sample.origin = Origin(path, offset + at, data)
    return sample
