"""What the values of a database mean. A new layout is one class and one entry in a table of `source.py`."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb import caffe
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.spans import read_entries
from transforms.headers import sniff
from transforms.sample import Origin, Sample


class Layout(abc.ABC):
    """Entries come with a key, and the offset and size of its value."""

    notices: Sequence[str] = ()
    first_key: bytes = b""
    """No sample has a lower key."""

    def is_sample(self, key: bytes) -> bool:
        """False for a key that holds a count, a label or the like."""
        return True

    @abc.abstractmethod
    def fits(self, value: bytes) -> bool:
        """Whether this value is an image of this layout."""

    def misfit(self, value: bytes) -> str:
        """Why a database whose first value this is cannot be read."""
        return (
            "its values are neither encoded images nor Caffe Datums with 8-bit images "
            f"(the first starts with {value[:16]!r})"
        )

    @abc.abstractmethod
    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        """Each of `entries` with its label or fault."""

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
        for entry, value in read_entries(database.path, entries):
            yield Sample(
                entry.key, value, origin=Origin(database.path, entry.offset, value) if is_local else None
            )


class BasicSrImages(BareImages):
    """BasicSR: bare images under their names, which `meta_info.txt` lists."""

    def __init__(self, database: Database, listing: str) -> None:
        with storage.open_read(listing) as file:
            listed = sum(1 for line in file if line.strip())
        if listed != database.meta.entries:
            self.notices = [f"{listing} lists {listed} images, but the database has {database.meta.entries}."]


class CaffeDatums(Layout):
    _FAULT = "the value is not a Caffe Datum with an 8-bit image"

    def fits(self, value: bytes) -> bool:
        return caffe.parse(value) is not None

    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        for entry, value in read_entries(database.path, entries):
            datum = caffe.parse(value)
            yield entry._replace(fault=self._FAULT) if datum is None else entry._replace(label=datum.label)

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry, value in read_entries(database.path, entries):
            datum = caffe.parse(value)
            if datum is None:
                yield Sample(entry.key).rejected(self._FAULT)
            elif datum.encoded:
                data = datum.data
                origin = Origin(database.path, entry.offset + value.index(data), data)
                yield Sample(entry.key, data, origin=origin if storage.is_local(database.path) else None)
            else:
                yield Sample.from_pixels(entry.key, caffe.pixels(datum))
