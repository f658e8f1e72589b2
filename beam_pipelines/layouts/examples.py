"""What the layouts have in common whose shards are TFRecord files of another project's features."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from beam_pipelines.format import tfrecord
from beam_pipelines.format.column import IMAGE
from beam_pipelines.format.example import parse_example
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.schema import from_features
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Shard
from beam_pipelines.layouts.catalogue import CataloguedLayout, create_catalogue
from beam_pipelines.layouts.contents import Features, cut_line
from beam_pipelines.layouts.indexed import write_indexed


class ExampleLayout(CataloguedLayout):
    """Each shard has an index and a catalogue. What follows the line in a payload is the Example."""

    image_feature = "image/encoded"

    def file_name(self, shard: Shard) -> str:
        return f"{shard.stem}.tfrecord"

    def complete(self, features: Features, record: Record, manifest: Manifest) -> Record:
        """Gives a record of the catalogue the image and embedding that its Example holds."""
        return dataclasses.replace(record, image=features[self.image_feature][0])

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        examples = ((line, bytes(body)) for line, body in map(cut_line, payloads))
        return self.write_examples(shard, examples, staging)

    def write_examples(
        self, shard: Shard, examples: Iterable[tuple[bytes, bytes]], staging: Staging
    ) -> ShardInfo:
        """Each Example comes after its dumped line."""

        def catalogued() -> Iterator[bytes]:
            offset = 0
            for line, example in examples:
                catalogue.add_placed(line, offset, size := len(example) + tfrecord.FRAME_SIZE)
                offset += size
                yield example

        with create_catalogue(shard.stem, staging) as catalogue:
            info = write_indexed(self.file_name(shard), shard.stem, catalogued(), shard.records, staging)
        return dataclasses.replace(info, companions=[*info.companions, catalogue.info()])

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        features = parse_example(tfrecord.unframe(stored))
        record.columns.update(
            from_features((each for each in manifest.schema if each.kind == IMAGE), features)
        )
        return self.complete(features, record, manifest)
