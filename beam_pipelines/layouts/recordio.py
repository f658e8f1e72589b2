"""insightface's training files, in the form that it shuffles them to: keys from 0, each of them an image."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from beam_pipelines.errors import UsageError
from beam_pipelines.format import recordio
from beam_pipelines.format.manifest import FileInfo, Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging, checksum_of
from beam_pipelines.layouts.base import Parts, Shard, UnfitImage
from beam_pipelines.layouts.catalogue import (
    CataloguedLayout,
    catalogue_of,
    create_catalogue,
    of_one_shape,
    read_lines,
)
from beam_pipelines.layouts.contents import split_line, with_line
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample

_LAST_EXACT = 1 << 24


class RecordIOLayout(CataloguedLayout):
    rules = Rules(channels=(3,), one_shard=True, one_size=True, needs_labels=True, holds_columns=False)

    def pack(self, sample: Sample) -> Parts:
        assert sample.data is not None and sample.label is not None
        if sample.label > _LAST_EXACT:
            raise UsageError(
                f"--layout recordio stores labels as float32, which is exact only up to {_LAST_EXACT:,}, but "
                f"{sample.key} has {sample.label}. Number the classes from 0."
            )
        if recordio.HEADER.size + len(sample.data) > recordio.LENGTH:
            raise UnfitImage("RecordIO cannot hold an image of 512 MiB (add --size)")
        return with_line(sample, sample.data)

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        with (
            staging.create(f"{shard.split}.rec") as file,
            staging.create(f"{shard.split}.idx") as index,
            create_catalogue(shard.stem, staging) as catalogue,
        ):
            for number, (line, image) in enumerate(of_one_shape(map(split_line, payloads))):
                stored = recordio.frame(recordio.HEADER.pack(0, line["label"], number, 0) + image)
                index.write(b"%d\t%d\n" % (number, file.tell()))
                catalogue.add(line, offset=file.tell(), size=len(stored), crc32c=checksum_of(stored))
                file.write(stored)
        return file.info().as_shard(shard.records, index.info(), catalogue.info())

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        first = next(read_lines(staging.folder, catalogue_of(next(manifest.all_shards()))))
        return [
            staging.write("property", b"%d,%d,%d\n" % (manifest.num_classes, first["height"], first["width"]))
        ]

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        return dataclasses.replace(record, image=recordio.join(stored)[0][recordio.HEADER.size :])
