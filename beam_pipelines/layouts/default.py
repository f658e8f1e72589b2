"""Our own layout, described in docs/format.md."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from beam_pipelines.errors import DamageError
from beam_pipelines.format.example import (
    example,
    int_feature,
    text_feature,
    with_features,
)
from beam_pipelines.format.manifest import FORMAT_VERSION, Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Layout, Parts, Payloads, Shard, ShardReader
from beam_pipelines.layouts.contents import Features, default_example, default_examples, record_of_example
from beam_pipelines.layouts.gzipped import GzippedReader, write_gzipped
from beam_pipelines.layouts.indexed import IndexedReader, write_indexed
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample


class DefaultLayout(Layout):
    rules = Rules(
        encodings=("auto", "jpeg", "png", "webp", "raw"),
        headers=("first", "separate", "none"),
        compresses=True,
        holds_bands=True,
        holds_embeddings=True,
        globs=("{split}-*.tfrecord", "{split}-*.tfrecord.gz"),
    )

    def pack(self, sample: Sample) -> Parts:
        return default_example(sample)

    def pack_all(self, samples: Iterable[Sample]) -> Payloads:
        return default_examples(list(samples))

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        if shard.header == "first":
            payloads = itertools.chain([with_features(next(payloads), *_header(shard))], payloads)
        elif shard.header == "separate":
            payloads = itertools.chain([example(*_header(shard))], payloads)
        name = shard.stem
        if self.compression == "gzip":
            return write_gzipped(f"{name}.tfrecord.gz", payloads, shard.records, staging)
        return write_indexed(f"{name}.tfrecord", name, payloads, shard.records, staging)

    def reader(self, root: str, manifest: Manifest, shard: ShardInfo) -> ShardReader:
        reader = _Reader(root, manifest, shard)
        return GzippedReader(reader) if manifest.compression == "gzip" else reader


class _Reader(IndexedReader):
    def record(self, features: Features) -> Record:
        return record_of_example(features, self.manifest)

    def check_first(self, features: Features) -> None:
        if self.manifest.header == "none":
            return
        for name, expected in (("total", self.shard.records), ("classes", self.manifest.num_classes)):
            if list(features.get(name, ())) != [expected]:
                raise DamageError(f"the header's {name} is {features.get(name)}, the manifest's {expected}")


def count_features(shard: Shard) -> list[bytes]:
    """The part of the header that Keras_insightface reads."""
    return [
        int_feature("total", shard.records),
        int_feature("classes", shard.num_classes),
        int_feature("emb_shape", shard.embedding.size if shard.embedding else 0),
        int_feature("use_fp16", int(shard.embedding is not None and shard.embedding.dtype == "float16")),
    ]


def _header(shard: Shard) -> list[bytes]:
    description = {
        "format_version": FORMAT_VERSION,
        "split": shard.split,
        "shard": shard.number,
        "num_shards": shard.count,
        "split_total": shard.split_records,
        "recipe": shard.recipe,
        "seed": shard.seed,
    }
    return [*count_features(shard), text_feature("header", json.dumps(description))]
