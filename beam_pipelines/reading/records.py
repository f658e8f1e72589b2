"""Some splits of a finished dataset as one numbered sequence. Loaders and commands all read through it."""

from __future__ import annotations

import bisect
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.digests import hash_texts, key_hash
from beam_pipelines.format.families import join_families, roboflow_photo, stored_families
from beam_pipelines.format.manifest import Manifest, read_manifest
from beam_pipelines.format.record import Record
from beam_pipelines.format.splits import is_training
from beam_pipelines.layouts import find_layout
from beam_pipelines.reading.replacement import Watch
from beam_pipelines.wording import suggestion

# A stream reads past at most this many unwanted records where it could seek instead.
_LONGEST_GAP = 64

T = TypeVar("T")


class Membership(NamedTuple):
    """The class and the image that each record belongs to."""

    labels: np.ndarray
    """-1 where there is none."""
    images: np.ndarray
    """A hash of the key, which the views of one image share."""

    def at(self, indices: np.ndarray) -> Membership:
        return Membership(self.labels[indices], self.images[indices])


class Records:
    """The records of `splits`, numbered from 0 in that order. Reading a damaged one raises DamageError."""

    def __init__(
        self, root: str, manifest: Manifest, splits: Iterable[str], watches: Sequence[Watch] = ()
    ) -> None:
        self.root, self.manifest, self.splits, self.watches = root, manifest, list(splits), watches
        stored, layout = [manifest.splits[split] for split in self.splits], find_layout(manifest.layout)
        shards = [shard for split in stored for shard in split.shards]
        self.readers = [layout.reader(root, manifest, shard) for shard in shards]
        self.seekable = all(reader.seekable for reader in self.readers)
        self.shard_starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        """The index of each shard's first record, and then the count of all."""
        self.split_starts = [0, *itertools.accumulate(split.records for split in stored)]

    @classmethod
    def open(cls, path: str | os.PathLike[str], splits: Sequence[str] = ()) -> Records:
        """All splits, unless some are named."""
        root = storage.absolute(path)
        manifest = read_manifest(root)
        return cls(root, manifest, chosen_splits(list(manifest.splits), splits), [Watch(root, manifest)])

    def of(self, splits: Iterable[str]) -> Records:
        """Other splits of the same dataset."""
        splits = list(splits)
        return self if splits == self.splits else Records(self.root, self.manifest, splits, self.watches)

    def refuse_if_replaced(self) -> None:
        """This follows each read. It also follows a failed one, whose real cause it may know."""
        for watch in self.watches:
            watch.check()

    def _watched(self, items: Iterable[T]) -> Iterator[T]:
        try:
            for item in items:
                self.refuse_if_replaced()
                yield item
        except Exception:
            self.refuse_if_replaced()
            raise

    def __len__(self) -> int:
        return self.shard_starts[-1]

    def __getitem__(self, index: int) -> Record:
        shard = self._shard_of(index)
        try:
            return self.readers[shard][index - self.shard_starts[shard]]
        finally:
            self.refuse_if_replaced()

    def __iter__(self) -> Iterator[Record]:
        return self._watched(itertools.chain.from_iterable(self.readers))

    def __repr__(self) -> str:
        return f"<Dataset {self.root!r}, split {'+'.join(self.splits)!r}, {len(self):,} records>"

    @property
    def files(self) -> list[str]:
        self.refuse_if_replaced()
        return [storage.join(reader.root, reader.shard.file) for reader in self.readers]

    def shards(self) -> Iterator[range]:
        """The indices of each shard's records."""
        return itertools.starmap(range, itertools.pairwise(self.shard_starts))

    def split_of(self, index: int) -> str:
        return self.splits[bisect.bisect_right(self.split_starts, index) - 1]

    def is_for_training(self, key: str) -> bool:
        """Whether the records with this key are of a training split. The splits are of one kind."""
        return is_training(self.splits[0])

    def read(self, stretch: range) -> Iterator[Record | DamageError]:
        """For consecutive indices within one shard, each record or its damage."""
        shard = self._shard_of(stretch.start)
        first = self.shard_starts[shard]
        for found in self._watched(self.readers[shard].read(stretch.start - first, stretch.stop - first)):
            yield found if isinstance(found, DamageError) else found.record

    def fetch(self, indices: Iterable[int]) -> Iterator[Record]:
        """The records at scattered indices. Where shards cannot seek, each step back costs a new pass."""
        if self.seekable:
            return storage.concurrently(self.__getitem__, indices, at=self.root)
        return self.stream(indices)

    def stream(self, indices: Iterable[int]) -> Iterator[Record]:
        """The records at indices that mostly follow each other, read with one shard open at a time."""
        following = end = reach = 0
        for index in indices:
            if not following <= index < min(end, following + reach):
                end = self.shard_starts[self._shard_of(index) + 1]
                stretch, following = self.read(range(index, end)), index
                reach = _LONGEST_GAP if self.seekable else end
            found = next(itertools.islice(stretch, index - following, None))
            if isinstance(found, DamageError):
                raise found
            following = index + 1
            yield found

    @functools.cached_property
    def membership(self) -> Membership:
        """From one pass over the shards."""
        rows = ((-1 if record.label is None else record.label, key_hash(record.key)) for record in self)
        return Membership(*np.fromiter(rows, np.dtype((np.int64, 2))).T)

    @functools.cached_property
    def families(self) -> np.ndarray:
        """For each record, the index of the first of its family. The same pass gives the `membership`.

        Release 0.2.0 stored no families, and none are stored across datasets. So the records' own images,
        names and groups join those that are stored.
        """
        found, records = [], iter(self)
        for number, part in enumerate(self.parts()):
            column, prefix = part.manifest.group_column, 0 if part is self else len(f"{number}:")
            rows = (
                _ties(record, record.key[prefix:], column) for record in itertools.islice(records, len(part))
            )
            found.append(ties := np.fromiter(rows, np.dtype((np.int64, 6)), len(part)))
            try:
                stored = stored_families(part.root, part.manifest, ties[:, -1].view(np.uint64))
            finally:
                self.refuse_if_replaced()
            ties[:, -1] = stored.view(np.int64) * (2 * number + 1)
        labels, images, *others = np.concatenate(found).T
        self.membership = Membership(labels.copy(), images.copy())
        return join_families(len(self), [images, *others, *[np.arange(len(self)) // 2 + 1] * self.paired])

    def parts(self) -> Sequence[Records]:
        """The datasets whose records these are, in order."""
        return [self]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """Each record's width and height, from one pass over the shards."""
        return np.fromiter(((record.width, record.height) for record in self), np.dtype((np.int32, 2)))

    def find(self, key: str) -> list[Record]:
        """The records with this key, by view."""
        hashes, order = self._by_key
        wanted = key_hash(key)
        indices = order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")].tolist()
        return sorted((each for each in self.fetch(indices) if each.key == key), key=lambda x: x.view or 0)

    @functools.cached_property
    def _by_key(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.membership.images, kind="stable")
        return self.membership.images[order], order

    @property
    def paired(self) -> bool:
        """Whether records 2i and 2i + 1 are a verification pair."""
        return self.manifest.paired

    def _shard_of(self, index: int) -> int:
        return bisect.bisect_right(self.shard_starts, index) - 1


class Selection(NamedTuple):
    """Some of the records."""

    records: Records
    indices: np.ndarray
    """Ascending."""

    @property
    def membership(self) -> Membership:
        return self.records.membership.at(self.indices)


def _ties(record: Record, own_key: str, column: str | None) -> tuple[int, ...]:
    """Its membership, hashes of its image, photo and group, and the hash by which its family is stored."""
    group = record.columns.get(column) if column else None
    group = str(int(group) if isinstance(group, float) and group.is_integer() else group)
    return (
        -1 if record.label is None else record.label,
        key_hash(record.key),
        hash((bytes(record.image), record.width)),
        hash(roboflow_photo(own_key)),
        0 if group in ("None", "nan", "") else hash((column, group)),
        hash_texts([own_key]).view(np.int64)[0],
    )


def chosen_splits(present: Sequence[str], wanted: Sequence[str]) -> list[str]:
    for name in wanted:
        if name not in present:
            raise UsageError(
                f"--splits: there is no split {name!r}; there are {', '.join(present)}."
                + suggestion(name, present)
            )
    return [name for name in present if name in wanted or not wanted]


def training_splits(manifest: Manifest) -> list[str]:
    """The only split, or `train`, or all folds. Empty if the dataset has none of these."""
    if len(manifest.splits) == 1:
        return list(manifest.splits)
    return ["train"] if "train" in manifest.splits else list(fold_splits(manifest).values())


def fold_splits(manifest: Manifest) -> dict[int, str]:
    """The names of the splits that are folds, by number."""
    return dict(sorted((int(name[4:]), name) for name in manifest.splits if re.fullmatch(r"fold\d+", name)))
