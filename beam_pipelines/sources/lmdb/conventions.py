"""What the values of a database mean. A new convention is a class, and an entry in `source.py`."""

from __future__ import annotations

import abc
import re
from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb import caffe
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.spans import read_entries
from transforms.headers import sniff
from transforms.sample import Origin, Sample


class Convention(abc.ABC):
    """Entries come with a key, and the offset and size of its value."""

    notices: Sequence[str] = ()
    first_key: bytes = b""
    """No sample has a lower key."""

    def is_sample(self, key: bytes) -> bool:
        """False for a key that holds a count, a label or the like."""
        return True

    @abc.abstractmethod
    def fits(self, value: bytes) -> bool:
        """Whether this value is an image of this convention."""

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


class BareImages(Convention):
    """LSUN: every value is an image file, and there are no labels. A scan touches only the keys."""

    def fits(self, value: bytes) -> bool:
        return sniff(value) is not None

    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        return iter(entries)

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry, value in read_entries(database.path, entries):
            yield Sample(entry.key, value, origin=Origin(database.path, entry.offset, value))


class BasicSrImages(BareImages):
    """BasicSR: bare images under their names, which `meta_info.txt` lists."""

    def __init__(self, database: Database, listing: str) -> None:
        with storage.open_read(listing) as file:
            listed = sum(1 for line in file if line.strip())
        if listed != database.meta.entries:
            self.notices = [f"{listing} lists {listed} images, but the database has {database.meta.entries}."]


class CaffeDatums(Convention):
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
                yield Sample(entry.key, data, origin=origin)
            else:
                yield Sample.from_pixels(entry.key, caffe.pixels(datum))


class Crnn(BareImages):
    """Text recognition: `image-000000001`, its text (no class) under `label-000000001`, `num-samples`."""

    first_key = b"image-"

    def __init__(self, database: Database, options: SourceOptions) -> None:
        self.has_texts = (database.key_from(b"label-") or b"").startswith(b"label-")
        count = database.value(database.find(b"num-samples")) or b""
        if count.isdigit() and database.meta.entries <= int(count) * (1 + self.has_texts):
            self.notices = [f"{database.path} has too few keys for the {int(count)} samples that it states."]

    def is_sample(self, key: bytes) -> bool:
        return key.startswith(self.first_key)

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        samples = super().read(database, entries)
        if not self.has_texts:
            yield from samples
            return
        keys = [f"label-{entry.key.removeprefix('image-')}" for entry in entries]
        items = database.find_all(key.encode(errors="surrogateescape") for key in keys)
        for sample, key, item in zip(samples, keys, items, strict=True):
            text = database.value(item)
            if text is None:
                yield sample.rejected(f"its text, {key}, is missing or damaged")
            else:
                yield sample.replace(text=text.decode(errors="surrogateescape"))


class Rosinality(BareImages):
    """stylegan2-pytorch: each image at several sides, as `256-00000`, and `length`. One side is read."""

    def __init__(self, database: Database, options: SourceOptions) -> None:
        sides = sorted(_sides(database))
        if not sides:
            return  # Bare images that happen to have their count beside them.
        side, listed = options.resolution or sides[-1], ", ".join(map(str, sides))
        if side not in sides:
            raise UsageError(f"--resolution {side}: {database.path} has {listed}.")
        self.first_key = b"%d-" % side
        self.notices: list[str] = []
        if len(sides) > 1 and not options.resolution:
            self.notices.append(f"{database.path} has the sides {listed}. Reading {side}; see --resolution.")
        count = database.value(database.find(b"length")) or b""
        if count.isdigit() and database.meta.entries <= int(count) * len(sides):
            self.notices.append(
                f"{database.path} has too few keys for the {int(count)} images that it states."
            )

    def is_sample(self, key: bytes) -> bool:
        return key.startswith(self.first_key) and key != b"length"


def _sides(database: Database) -> Iterator[int]:
    start = b"0"
    while found := re.fullmatch(rb"(\d+)-\d+", database.key_from(start) or b""):
        yield int(found[1])
        start = found[1] + b"."  # Sorts after all the keys of this side, and before those of the next.
