"""The protocol behind every output layout. Readers use layouts too, so none imports Beam or `transforms`."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from beam_pipelines.errors import DamageError
from beam_pipelines.manifest import EmbeddingInfo, Manifest, ShardInfo
from beam_pipelines.record import Record
from beam_pipelines.staging import Staging

if TYPE_CHECKING:
    from transforms.sample import Sample


@dataclass(frozen=True)
class Shard:
    """A shard to be written, and what its header says."""

    split: str
    number: int
    count: int
    """Shards in the split."""
    records: int
    split_records: int
    num_classes: int
    recipe: str
    seed: int
    header: str
    """`first`, `separate` or `none`."""
    embedding: EmbeddingInfo | None


class Placed(NamedTuple):
    """A record, and the offset at which its image stands verbatim in the shard's file, if it does."""

    record: Record
    offset: int | None = None


class ShardReader(abc.ABC):
    """The records of one shard of a finished dataset."""

    seekable: bool = True
    """False if reading a late record costs as much as reading all before it."""

    def __init__(self, root: str, manifest: Manifest, shard: ShardInfo) -> None:
        self.root = root
        self.manifest = manifest
        self.shard = shard

    @abc.abstractmethod
    def __getitem__(self, number: int) -> Record:
        """Raises DamageError, naming the shard, record and offset."""

    @abc.abstractmethod
    def __iter__(self) -> Iterator[Record]:
        """Reads sequentially. Raises DamageError, naming the shard, record and offset."""

    def read(self, start: int, stop: int) -> Iterator[Placed | DamageError]:
        """For each record of a range, the record or its damage. A reader that cannot seek overrides this."""
        for number in range(start, stop):
            try:
                yield Placed(self[number])
            except DamageError as error:
                yield error

    @abc.abstractmethod
    def damage(self) -> Iterator[str]:
        """Checks every record and count, and describes each fault with its place."""


class Layout(abc.ABC):
    """A way to arrange samples in files."""

    @abc.abstractmethod
    def pack(self, sample: Sample) -> bytes:
        """The payload of an encoded sample. It is made before the order is known, so heavy work goes here.

        A payload that ends with the image's bytes need not be copied into a run.
        """

    @abc.abstractmethod
    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        """Streams the payloads of one shard into its files."""

    @abc.abstractmethod
    def reader(self, root: str, manifest: Manifest, shard: ShardInfo) -> ShardReader:
        """Opens what `write` wrote."""
