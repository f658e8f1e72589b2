"""An LMDB data file. A partition is some neighbouring leaves of its tree, so samples come in key order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, NoImagesError, Source
from beam_pipelines.sources.lmdb.crnn import Crnn
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.lmdb.folder2lmdb import Folder2Lmdb
from beam_pipelines.sources.lmdb.layouts import BareImages, BasicSrImages, CaffeDatums, Layout
from beam_pipelines.sources.lmdb.rosinality import Rosinality
from beam_pipelines.sources.spans import read_entries
from transforms.sample import Sample

_PARTITION_BYTES = 64 << 20
PARTITION_LEAVES = 512

_MARKED_LAYOUTS: dict[bytes, Callable[[Database, SourceOptions], Layout]] = {
    b"num-samples": Crnn,
    b"length": Rosinality,
    b"__len__": lambda database, options: Folder2Lmdb(),
}
"""Known by one key each. The others are known by their values."""


class LmdbSource(Source):
    def __init__(self, path: str, options: SourceOptions) -> None:
        self.files = [path]
        self.database = database = Database(path)
        if not database.meta.entries:
            raise NoImagesError(f"{path} is an empty database. Check --input.")
        candidates = _candidates(database, options)
        self.layout = candidates[0]
        leaves = database.leaves(self.layout.first_key)
        entries = (entry for leaf in leaves for entry in self._entries(leaf) if not entry.fault)
        first = [value for _, value in read_entries(database.path, list(itertools.islice(entries, 16)))]
        if not first:
            raise UsageError(
                f"{path} is cut short or damaged, or has no keys of images. Copy or download it again."
            )
        self.layout = max(candidates, key=lambda layout: sum(map(layout.fits, first)))
        if not any(map(self.layout.fits, first)):
            raise NoImagesError(f"{path} is LMDB, but {self.layout.misfit(first[0])}. Check --input.")
        self.notices = self.layout.notices
        self.heeded_flags = ("resolution",) if isinstance(self.layout, Rosinality) else ()

    def partitions(self) -> Iterator[tuple[int, ...]]:
        meta = self.database.meta
        bytes_a_leaf = (meta.overflow_pages // max(meta.leaf_pages, 1) + 1) * meta.page_size
        most = min(_PARTITION_BYTES // bytes_a_leaf + 1, PARTITION_LEAVES)
        leaves = self.database.leaves()
        while partition := tuple(itertools.islice(leaves, most)):
            yield partition

    def scan(self, partition: tuple[int, ...]) -> Iterator[Entry]:
        self.database.pages.fetch(partition)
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
            if not self.layout.is_sample(stored):
                continue
            key = stored.decode(errors="surrogateescape")
            if offset + size > self.database.size:
                yield Entry(key, fault="the database is cut short or damaged: the value lies past its end")
            elif size > MAX_SAMPLE_BYTES:
                yield Entry(key, fault=f"the value is over {MAX_SAMPLE_BYTES >> 20} MiB")
            else:
                yield Entry(key, offset=offset, size=size)


def _candidates(database: Database, options: SourceOptions) -> list[Layout]:
    for key, layout in _MARKED_LAYOUTS.items():
        if database.find(key):
            return [layout(database, options)]
    listing = storage.join(storage.parent(database.path), "meta_info.txt")
    is_basicsr = storage.basename(database.path) == "data.mdb" and storage.exists(listing)
    return [CaffeDatums(), BasicSrImages(database, listing) if is_basicsr else BareImages()]
