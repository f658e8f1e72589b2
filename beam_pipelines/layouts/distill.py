"""Keras_insightface's distillation file: paths, classes and embeddings, and counts in its first record."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from beam_pipelines.format.example import bytes_feature, example, int_feature, text_feature
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard
from beam_pipelines.layouts.contents import Features, dumped, embedding_from, further_features
from beam_pipelines.layouts.default import count_features
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.image_files import ABSOLUTE_PATHS, locate_image, pack_image
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample


class DistillLayout(ExampleLayout):
    rules = Rules(
        headers=("first",), one_shard=True, needs_labels=True, holds_embeddings=True, needs_embeddings=True
    )

    def pack(self, sample: Sample) -> Parts:
        return pack_image(sample, further_features(sample))

    def notices(self, manifest: Manifest) -> list[str]:
        return [*super().notices(manifest), ABSOLUTE_PATHS]

    def file_name(self, shard: Shard) -> str:
        return f"{shard.split}.tfrecord"

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        def examples() -> Iterator[tuple[bytes, bytes]]:
            for number, payload in enumerate(payloads):
                line, path, embedding, further = locate_image(
                    payload, number, shard.split, self.output, files
                )
                features = (
                    *(() if number else count_features(shard)),
                    text_feature("image_names", path),
                    int_feature("image_classes", line["label"]),
                    bytes_feature("embeddings", embedding),
                    further,
                )
                yield dumped(line), example(*features)

        with staging.create_loose(shard.stem) as files:
            info = self.write_examples(shard, examples(), staging)
        return files.added_to(info)

    def complete(self, features: Features, record: Record, manifest: Manifest) -> Record:
        return dataclasses.replace(record, embedding=embedding_from(features["embeddings"][0], manifest))
