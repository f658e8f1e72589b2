"""What the values of a database mean. A new layout is one class and one entry in `LAYOUTS`."""

from __future__ import annotations

import abc

import lmdb

from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb import caffe
from transforms.headers import sniff
from transforms.sample import Sample


class Layout(abc.ABC):
    """`stored` is a key as the database has it, and `key` the same as text."""

    @abc.abstractmethod
    def fits(self, value: bytes) -> bool:
        """Whether this value is an image of this layout."""

    @abc.abstractmethod
    def entry(self, view: lmdb.Transaction, stored: bytes, key: str) -> Entry:
        """The key, and the label or the fault."""

    @abc.abstractmethod
    def sample(self, key: str, value: bytes) -> Sample: ...


class BareImages(Layout):
    """LSUN: every value is an image file, and there are no labels. A scan touches only the keys."""

    def fits(self, value: bytes) -> bool:
        return sniff(value) is not None

    def entry(self, view: lmdb.Transaction, stored: bytes, key: str) -> Entry:
        return Entry(key)

    def sample(self, key: str, value: bytes) -> Sample:
        return Sample(key, value)


class CaffeDatums(Layout):
    _FAULT = "the value is not a Caffe Datum with an 8-bit image"

    def fits(self, value: bytes) -> bool:
        return caffe.parse(value) is not None

    def entry(self, view: lmdb.Transaction, stored: bytes, key: str) -> Entry:
        datum = caffe.parse(view.get(stored, b""))
        return Entry(key, fault=self._FAULT) if datum is None else Entry(key, datum.label)

    def sample(self, key: str, value: bytes) -> Sample:
        datum = caffe.parse(value)
        return Sample(key).rejected(self._FAULT) if datum is None else caffe.sample(key, datum)


LAYOUTS: tuple[Layout, ...] = (CaffeDatums(), BareImages())

UNREAD_LAYOUTS = {b"num-samples": "CRNN", b"length": "rosinality", b"__len__": "Folder2LMDB"}
"""Known by one key each. Taken for bare images, they would lose their labels or mix their sizes."""
