"""The shards of some splits, read as one sequence of records."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.record import Record
from beam_pipelines.layouts import find_layout

# A stream reads past at most this many unwanted records where it could seek instead.
_LONGEST_GAP = 64


class ShardSequence:
    """Records are numbered from 0, in the order of `splits`. Reading a damaged one raises DamageError."""

    def __init__(self, root: str, manifest: Manifest, splits: Iterable[str]) -> None:
        shards = [shard for split in splits for shard in manifest.splits[split].shards]
        layout = find_layout(manifest.layout)
        self._root = root
        self.readers = [layout.reader(root, manifest, shard) for shard in shards]
        self.starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        """The index of each shard's first record, and then the count of all."""

    @property
    def seekable(self) -> bool:
        return all(reader.seekable for reader in self.readers)

    def record(self, index: int) -> Record:
        shard = bisect.bisect_right(self.starts, index) - 1
        return self.readers[shard][index - self.starts[shard]]

    def fetch(self, indices: Iterable[int]) -> Iterator[Record]:
        """The records at scattered indices. Where shards cannot seek, each step back costs a new pass."""
        if self.seekable:
            return storage.concurrently(self.record, indices, at=self._root)
        return self.stream(indices)

    def stream(self, indices: Iterable[int]) -> Iterator[Record]:
        """The records at indices that mostly follow each other, read with one shard open at a time."""
        following = end = reach = 0
        for index in indices:
            if not following <= index < min(end, following + reach):
                shard = bisect.bisect_right(self.starts, index) - 1
                reader, start, end = self.readers[shard], *self.starts[shard : shard + 2]
                stretch, following = reader.read(index - start, end - start), index
                reach = _LONGEST_GAP if reader.seekable else end
            found = next(itertools.islice(stretch, index - following, None))
            if isinstance(found, DamageError):
                raise found
            following = index + 1
            yield found.record
