"""What the values of a database mean. A new layout is one class and one entry in `LAYOUTS`."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb import caffe
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.spans import read_spans
from transforms.headers import sniff
from transforms.sample import Origin, Sample


class Layout(abc.ABC):
    """Entries come with a key, and the offset and size of its value."""

    @abc.abstractmethod
    def fits(self, value: bytes) -> bool:
        """Whether this value is an image of this layout."""

    @abc.abstractmethod
    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        """Those of `entries` that are samples, each with its label or fault."""

    @abc.abstractmethod
    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        """One sample for each entry."""


class BareImages(Layout):
    """LSUN: every value is an image file, and there are no labels. A scan touches only the keys."""

    def fits(self, value: bytes) -> bool:
        return sniff(value) is not None

    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        return iter(entries)

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        is_local = storage.is_local(database.path)
        for entry, value in values(database, entries):
            yield Sample(
                entry.key, value, origin=Origin(database.path, entry.offset, value) if is_local else None
            )


class CaffeDatums(Layout):
    _FAULT = "the value is not a Caffe Datum with an 8-bit image"

    def fits(self, value: bytes) -> bool:
        return caffe.parse(value) is not None

    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        for entry, value in values(database, entries):
            datum = caffe.parse(value)
            yield entry._replace(fault=self._FAULT) if datum is None else entry._replace(label=datum.label)

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry, value in values(database, entries):
            datum = caffe.parse(value)
            if datum is None:
                yield Sample(entry.key).rejected(self._FAULT)
            elif datum.encoded:
                data = datum.data
                origin = Origin(database.path, entry.offset + value.index(data), data)
                yield Sample(entry.key, data, origin=origin if storage.is_local(database.path) else None)
            else:
                yield Sample.from_pixels(entry.key, caffe.pixels(datum))


LAYOUTS: tuple[Layout, ...] = (CaffeDatums(), BareImages())

UNREAD_LAYOUTS = {b"num-samples": "CRNN", b"length": "rosinality", b"__len__": "Folder2LMDB"}
"""Known by one key each. Taken for bare images, they would lose their labels or mix their sizes."""


def values(database: Database, entries: Sequence[Entry]) -> Iterator[tuple[Entry, bytes]]:
    for span, base, block in read_spans(database.path, entries):
        for entry in span:
            yield entry, block[entry.offset - base : entry.offset - base + entry.size]
