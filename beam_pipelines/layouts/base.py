"""The protocol behind every output layout. Readers use layouts too, so none imports Beam or `transforms`."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.column import IMAGE, Column
from beam_pipelines.format.manifest import EmbeddingInfo, FileInfo, Manifest, ShardInfo
from beam_pipelines.format.record import DTYPES, Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.rules import Rules
from beam_pipelines.layouts.shapes import Size, size_fault
from beam_pipelines.questions import choice, question
from beam_pipelines.wording import first_of

if TYPE_CHECKING:
    from beam_pipelines.options import Options
    from transforms.sample import Sample

_MOST_ONE_HOT = 100_000

Parts = tuple[bytes, ...]
"""A payload, not yet joined."""


class UnfitImage(Exception):
    """An image that a layout cannot hold. It becomes a reject, so the message says the remedy briefly."""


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
    dataset: Manifest | None = None
    """The manifest so far, only if the layout's rules ask for names."""
    file_prefix: str = ""
    """Stands for the split in the names of files, where the glob of another split would take them."""

    @property
    def stem(self) -> str:
        return f"{self.file_prefix or self.split}-{self.number:05d}-of-{self.count:05d}"


class Placed(NamedTuple):
    """A record, and the offset at which its image stands verbatim in the shard's file, if it does."""

    record: Record
    offset: int | None = None


class Payloads(NamedTuple):
    """Each in two parts, so that the image is not copied. One that ends otherwise is all head."""

    heads: list[bytes]
    images: list[bytes]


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
    """A way to arrange samples in files. Any instance reads; one that writes is first told of its job."""

    rules: Rules
    name: str
    output: str
    quality: int
    compression: str = "none"
    size: Size | None = None
    """That of every image, where the rules ask for one and it is known."""
    dtype: str | None = None
    """That of every image, if they are deep pixels."""

    def rules_for(self, options: Options) -> Rules:
        return self.rules

    def prepare(self, options: Options, size: Size | None, dtype: str | None = None) -> None:
        self.dtype = dtype
        self.rules, self.name, self.output = (
            self.rules_for(options),
            options.shards.layout,
            options.run.output,
        )
        self.quality, self.compression, self.size = options.images.quality, options.shards.compression, size

    def check(self, sample: Sample) -> None:
        """Raises UnfitImage for a sample that breaks the rules, or UsageError if all the others will too."""
        rules = self.rules
        if rules.needs_labels and sample.label is None:
            raise UsageError(
                f"--layout {self.name} needs labels, and there are none. Give --label_file or --label_regex."
            )
        if rules.one_hot and (sample.label or 0) >= _MOST_ONE_HOT:
            raise UsageError(
                f"--layout {self.name} stores one-hot labels, so it takes class ids below {_MOST_ONE_HOT:,}, "
                f"but {sample.key} has {sample.label}. Number the classes from 0, or give --no_labels."
            )
        if rules.needs_embeddings and sample.embedding is None:
            raise UsageError(
                f"--layout {self.name} needs embeddings, and the input has none. Give --teacher."
            )
        if rules.one_size and (needed := size_fault(rules, (sample.width, sample.height), self.size)):
            raise UnfitImage(f"{sample.width}x{sample.height}, where the layout needs {needed} (add --size)")
        if (dtype := sample.format if sample.format in DTYPES else None) != self.dtype:
            raise UsageError(
                f"The sample {sample.key!r} has {dtype or '8-bit'} pixels, but the job stores "
                f"{self.dtype or '8-bit'} ones. Give the job, and any Decode of your own, the same dtype."
            )
        if sample.channels not in rules.channels and len(rules.channels) > 1 and not dtype:
            raise UnfitImage(f"{sample.channels} channels, which the layout cannot hold (add --channels 3)")

    def check_schema(self, schema: Sequence[Column]) -> None:
        """Raises UsageError if the reader needs a column that no record will have, or cannot take one."""
        if not self.rules.holds_columns and (paired := [each.name for each in schema if each.kind == IMAGE]):
            raise question(
                f"--layout {self.name} has no place for paired images, such as {paired[0]}. "
                "The layouts default, webdataset and parquet have.",
                [choice("--paired", "none")],
            )
        annotated = any(
            column.name == "objects/box" or column == Column("mask", "bytes") for column in schema
        )
        if self.rules.needs_annotations and not annotated:
            raise UsageError(
                f"--layout {self.name} needs boxes or masks, and the input has none. "
                "Give --annotations or --masks."
            )

    def notices(self, manifest: Manifest) -> list[str]:
        """What the layout's reader will not see, or will see changed. May raise UsageError."""
        self.check_schema(manifest.schema)
        unseen = [column.name for column in manifest.schema]
        unseen += {"text"}.intersection(manifest.optional_fields)
        if self.rules.holds_columns or not unseen:
            return []
        return [
            f"--layout {self.name} has no place for {first_of(unseen, 4)}, so its trainer will not see "
            "that. It is kept in index/, for open_dataset and later conversions."
        ]

    @abc.abstractmethod
    def pack(self, sample: Sample) -> Parts:
        """The payload of an encoded sample. It is made before the order is known, so heavy work goes here.

        May raise UnfitImage. A payload that ends with the image's bytes need not be copied into a run.
        """

    def pack_all(self, samples: Iterable[Sample]) -> Payloads:
        """`pack` for each. A layout overrides it where one pass over many is faster."""
        payloads = Payloads([], [])
        for sample in samples:
            *parts, last = self.pack(sample)
            image = (
                sample.data if sample.data and (last is sample.data or last.endswith(sample.data)) else b""
            )
            payloads.heads.append(b"".join((*parts, last[: len(last) - len(image)])))
            payloads.images.append(image)
        return payloads

    @abc.abstractmethod
    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        """Streams the payloads of one shard into its files."""

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        """Writes the files that speak of the whole dataset, once all its shards are staged."""
        return []

    @abc.abstractmethod
    def reader(self, root: str, manifest: Manifest, shard: ShardInfo) -> ShardReader:
        """Opens what `write` wrote."""


def pixels_of(sample: Sample, channels: int | None = None) -> np.ndarray:
    """An encoded sample as height x width x channels. Raises UnfitImage."""
    assert sample.data is not None and sample.format is not None
    record = Record(sample.key, sample.data, sample.format, sample.height, sample.width, sample.channels)
    try:
        return record.pixels(channels)
    except (OSError, SyntaxError, ValueError) as error:  # Bytes that were kept have not been decoded before.
        raise UnfitImage(f"{sample.format.upper()} that cannot be decoded ({error})") from None
