"""What `embed` adds to an ordinary job so that a dataset's records, order and shards stay as they are."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines.format.manifest import Manifest
from beam_pipelines.sources.base import Entry, Source
from transforms.sample import Sample

if TYPE_CHECKING:
    from beam_pipelines.sources.tfrecords.dataset import DatasetSource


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


def with_history(manifest: Manifest, original: Manifest) -> Manifest:
    """The new manifest, saying how the images were made."""
    names = ("recipe", "seed", "order", "views", "attribute_names")
    return dataclasses.replace(manifest, **{name: getattr(original, name) for name in names})
