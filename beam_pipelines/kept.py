"""What `embed` adds to an ordinary job so that a dataset's records, order and shards stay as they are."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines.manifest import Manifest
from beam_pipelines.sources.base import Entry, Source
from transforms.sample import Sample

if TYPE_CHECKING:
    from beam_pipelines.sources.tfrecords.dataset import DatasetSource
    from beam_pipelines.stages.assemble import Assembly


class KeptRecords(Source):
    """A dataset of ours, whose records the job is to leave as they are."""

    fingerprint = "kept records"
    ordered = has_splits = True

    def __init__(self, dataset: DatasetSource) -> None:
        self._dataset = dataset
        self.manifest = dataset.manifest
        self.files, self.seekable = dataset.files, dataset.seekable
        self.class_names = self.manifest.classes or None

    def partitions(self) -> Iterable[Any]:
        return self._dataset.partitions()

    def scan(self, partition: Any) -> Iterator[Entry]:
        return self._dataset.scan(partition)

    def read(self, partition: Any, entries: Sequence[Entry]) -> Iterator[Sample]:
        return self._dataset.read(partition, entries)


def in_same_shards(assemblies: Iterable[Assembly], original: Manifest) -> Iterator[Assembly]:
    """Cuts each split where the original is cut; after rejects, into as many balanced shards."""
    for split, of_split in itertools.groupby(assemblies, lambda assembly: assembly.shard.split):
        first, before = next(of_split), original.splits[split]
        total = first.shard.split_records
        bounds = [0, *itertools.accumulate(shard.records for shard in before.shards)]
        if total != before.records:
            count = min(len(before.shards), total)
            bounds = [number * total // count for number in range(count + 1)]
        model = dataclasses.replace(
            first.shard, count=len(bounds) - 1, recipe=original.recipe, seed=original.seed
        )
        for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
            shard = dataclasses.replace(model, number=number, records=stop - start)
            yield dataclasses.replace(first, shard=shard, start=first.start + start)


def with_history(manifest: Manifest, original: Manifest) -> Manifest:
    """The new manifest, saying how the images were made."""
    names = ("recipe", "seed", "order", "views", "attribute_names")
    return dataclasses.replace(manifest, **{name: getattr(original, name) for name in names})
