"""An LMDB data file. A partition is some neighbouring leaves of its tree, so samples come in key order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, NoImagesError, Source
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.lmdb.layouts import LAYOUTS, UNREAD_LAYOUTS, values
from transforms.sample import Sample

_PARTITION_BYTES = 64 << 20
PARTITION_LEAVES = 512


class LmdbSource(Source):
    def __init__(self, path: str, options: SourceOptions) -> None:
        self.files = [path]
        self.database = database = Database(path)
        if not database.meta.entries:
            raise NoImagesError(f"{path} is an empty database. Check --input.")
        for key, name in UNREAD_LAYOUTS.items():
            if database.find(key):
                raise UsageError(
                    f"{path} has the {name} layout; only bare images (LSUN) and Caffe Datums can be read. "
                    "Export it to an image folder."
                )
        entries = (entry for leaf in database.leaves() for entry in self._entries(leaf) if not entry.fault)
        first = [value for _, value in values(database, list(itertools.islice(entries, 16)))]
        if not first:
            raise UsageError(
                f"{path} is cut short or damaged, and its keys are lost. Copy or download it again."
            )
        self.layout = max(LAYOUTS, key=lambda layout: sum(map(layout.fits, first)))
        if not any(map(self.layout.fits, first)):
            raise NoImagesError(
                f"{path} is LMDB, but its values are neither encoded images nor Caffe Datums with 8-bit "
                f"images (the first starts with {first[0][:16]!r}). Check --input."
            )

    def partitions(self) -> Iterator[tuple[int, ...]]:
        meta = self.database.meta
        bytes_a_leaf = (meta.overflow_pages // max(meta.leaf_pages, 1) + 1) * meta.page_size
        most = min(_PARTITION_BYTES // bytes_a_leaf + 1, PARTITION_LEAVES)
        leaves = self.database.leaves()
        while partition := tuple(itertools.islice(leaves, most)):
            yield partition

    def scan(self, partition: tuple[int, ...]) -> Iterator[Entry]:
        entries = (entry for leaf in partition for entry in self._entries(leaf))
        for is_sound, neighbours in itertools.groupby(entries, key=lambda entry: not entry.fault):
            stretch = list(neighbours)
            yield from self.layout.scan(self.database, stretch) if is_sound else stretch

    def read(self, partition: tuple[int, ...], entries: Sequence[Entry]) -> Iterator[Sample]:
        return self.layout.read(self.database, entries)

    def _entries(self, leaf: int) -> Iterator[Entry]:
        try:
            items = self.database.items(leaf)
        except DamageError as error:
            yield Entry(f"@{leaf * self.database.meta.page_size}", fault=str(error))
            return
        for stored, offset, size in items:
            key = stored.decode(errors="surrogateescape")
            if offset + size > self.database.size:
                yield Entry(key, fault="the database is cut short or damaged: the value lies past its end")
            elif size > MAX_SAMPLE_BYTES:
                yield Entry(key, fault=f"the value is over {MAX_SAMPLE_BYTES >> 20} MiB")
            else:
                yield Entry(key, offset=offset, size=size)
