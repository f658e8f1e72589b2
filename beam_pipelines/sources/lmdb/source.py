"""An LMDB data file, divided into ranges of keys."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import lmdb

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry, NoImagesError, Source
from beam_pipelines.sources.lmdb.database import transaction
from beam_pipelines.sources.lmdb.layouts import LAYOUTS, UNREAD_LAYOUTS
from transforms.sample import Sample

_PARTITION_BYTES = 64 << 20
PARTITION_KEYS = 16384
_BATCH_BYTES = 8 << 20
_LONGEST_KEY = 511


class Partition(NamedTuple):
    """`length` neighbours, of which the first has the key `first` and is number `place` in the database."""

    first: bytes | None
    """None for entries whose keys are lost."""
    place: int
    length: int


class LmdbSource(Source):
    def __init__(self, path: str, options: SourceOptions) -> None:
        self.path = path
        self.files = [path]
        try:
            with transaction(path) as view:
                stat = view.stat()
                unread = [name for key, name in UNREAD_LAYOUTS.items() if view.get(key) is not None]
                values = list(itertools.islice(view.cursor().iternext(keys=False), 16))
        except lmdb.Error as error:
            raise UsageError(f"{path} is damaged ({error}). Copy or download it again.") from None
        if not values:
            raise NoImagesError(f"{path} is an empty database. Check --input.")
        if unread:
            raise UsageError(
                f"{path} has the {unread[0]} layout; only bare images (LSUN) and Caffe Datums can be read. "
                "Export it to an image folder."
            )
        self.layout = max(LAYOUTS, key=lambda layout: sum(map(layout.fits, values)))
        if not any(map(self.layout.fits, values)):
            raise NoImagesError(
                f"{path} is LMDB, but its values are neither encoded images nor Caffe Datums with 8-bit "
                f"images (the first starts with {values[0][:16]!r}). Check --input."
            )
        self.count = stat["entries"]
        # Asking a value for its length would read it from disk, and the file may be mostly a hole.
        self.mean_size = (stat["leaf_pages"] + stat["overflow_pages"]) * stat["psize"] // self.count + 1

    def partitions(self) -> Iterator[Partition]:
        most = min(_PARTITION_BYTES // self.mean_size + 1, PARTITION_KEYS)
        first: bytes | None = b""
        place = 0
        while first is not None and place < self.count:
            with transaction(self.path) as view:
                keys, damaged = _keys(view, first, most + 1)
                if len(keys) > most:
                    first = keys.pop()
                else:
                    first = _key_past_damage(view, keys[-1] if keys else first) if damaged else None
            if keys:
                yield Partition(keys[0], place, len(keys))
            place += len(keys)
        if place < self.count:
            yield Partition(None, place, self.count - place)

    def scan(self, partition: Partition) -> Iterator[Entry]:
        places = range(partition.place, partition.place + partition.length)
        if partition.first is None:
            fault = "the database is damaged: this entry is counted, but its key is lost"
            return (Entry(f"@{place}", offset=place, fault=fault) for place in places)
        entries = []
        with transaction(self.path) as view:
            for place, stored in zip(places, _keys(view, partition.first, partition.length)[0], strict=True):
                key = stored.decode(errors="surrogateescape")
                try:
                    entry = self.layout.entry(view, stored, key)
                except lmdb.Error as error:
                    entry = Entry(key, fault=_damage(error))
                entries.append(entry._replace(offset=place, size=self.mean_size))
        return iter(entries)

    def read(self, partition: Partition, entries: Sequence[Entry]) -> Iterator[Sample]:
        step = _BATCH_BYTES // self.mean_size + 1
        for start in range(0, len(entries), step):
            with transaction(self.path) as view:
                samples = [self._sample(view, entry.key) for entry in entries[start : start + step]]
            yield from samples

    def _sample(self, view: lmdb.Transaction, key: str) -> Sample:
        try:
            return self.layout.sample(key, view.get(key.encode(errors="surrogateescape"), b""))
        except lmdb.Error as error:
            return Sample(key).rejected(_damage(error))


def _keys(view: lmdb.Transaction, first: bytes, most: int) -> tuple[list[bytes], bool]:
    """Up to `most` keys from `first` on, and whether damage ended them."""
    keys: list[bytes] = []
    cursor = view.cursor()
    try:
        if cursor.set_range(first):
            for key in itertools.islice(cursor.iternext(values=False), most):
                keys.append(key)
    except lmdb.Error:
        return keys, True
    return keys, False


def _key_past_damage(view: lmdb.Transaction, last: bytes) -> bytes | None:
    """The first key that can be reached after the broken page that follows `last`.

    Takes keys for numbers, doubles the distance from `last` until a seek works, and bisects back.
    """

    def seek(number: int) -> tuple[list[bytes], bool]:
        return _keys(view, number.to_bytes(_LONGEST_KEY, "big"), 1)

    top = 256**_LONGEST_KEY - 1
    low = high = int.from_bytes(last.ljust(_LONGEST_KEY, b"\0"), "big") + 1
    distance = 1
    while seek(high)[1] and high < top:
        low, high, distance = high, min(high + distance, top), distance * 2
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if seek(middle)[1] else (low, middle)
    return next(iter(seek(high)[0]), None)


def _damage(error: lmdb.Error) -> str:
    return f"the database is damaged: {error}"
