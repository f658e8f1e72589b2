"""Reading a finished dataset."""

from __future__ import annotations

import bisect
import itertools
import operator
import os
from collections.abc import Iterator

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.layouts import find_layout
from beam_pipelines.manifest import Manifest, read_manifest
from beam_pipelines.record import Record


class Dataset:
    """The records of one split, in stored order. It holds no file open, so it can be forked and pickled."""

    def __init__(self, path: str, manifest: Manifest, split: str) -> None:
        self.path = path
        self.manifest = manifest
        self.split = split
        shards = manifest.splits[split].shards
        layout = find_layout(manifest.layout)
        self._readers = [layout.reader(path, manifest, shard) for shard in shards]
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]

    @property
    def classes(self) -> list[str]:
        """Class names, in id order."""
        return self.manifest.classes

    @property
    def files(self) -> list[str]:
        """The paths of the split's shards, for other readers."""
        return [storage.join(self.path, reader.shard.file) for reader in self._readers]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Record:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} among {len(self)}.")
        index %= len(self)
        shard = bisect.bisect_right(self._starts, index) - 1
        return self._readers[shard][index - self._starts[shard]]

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._readers)

    def __repr__(self) -> str:
        return f"<Dataset {self.path!r}, split {self.split!r}, {len(self):,} records>"


def open_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Opens one split of the dataset in the folder `path`: by default its only split, or else `train`."""
    root = storage.absolute(path)
    manifest = read_manifest(root)
    if split is None:
        split = next(iter(manifest.splits)) if len(manifest.splits) == 1 else "train"
    if split not in manifest.splits:
        raise UsageError(f"{root} has no split {split!r}. Name one of: {', '.join(manifest.splits)}.")
    return Dataset(root, manifest, split)
