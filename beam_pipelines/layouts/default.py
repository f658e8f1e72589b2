"""Our own layout, described in docs/format.md."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_pipelines.errors import DamageError
from beam_pipelines.format.example import (
    bytes_feature,
    example,
    float_feature,
    int_feature,
    text_feature,
    with_features,
)
from beam_pipelines.format.manifest import FORMAT_VERSION, Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.schema import cells_of, features_of, from_features
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Layout, Shard, ShardReader
from beam_pipelines.layouts.gzipped import GzippedReader, write_gzipped
from beam_pipelines.layouts.indexed import Features, IndexedReader, write_indexed
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample


class DefaultLayout(Layout):
    rules = Rules(
        encodings=("auto", "jpeg", "png", "webp", "raw"),
        headers=("first", "separate", "none"),
        compresses=True,
        holds_embeddings=True,
        globs=("{split}-*.tfrecord", "{split}-*.tfrecord.gz"),
    )

    def pack(self, sample: Sample) -> bytes:
        return default_example(sample)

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
        return Record(
            key=features["key"][0].decode("utf-8", "surrogateescape"),
            image=features["image"][0],
            format=features["format"][0].decode(),
            height=features["height"][0],
            width=features["width"][0],
            channels=features["channels"][0],
            label=features["label"][0] if "label" in features else None,
            view=features["view"][0] if "view" in features else None,
            text=features["text"][0].decode("utf-8", "surrogateescape") if "text" in features else None,
            attributes=np.array(features["attributes"], np.float32) if "attributes" in features else None,
            embedding=self.embedding(features, "embedding"),
            columns=from_features(self.manifest.schema, features),
        )

    def check_first(self, features: Features) -> None:
        if self.manifest.header == "none":
            return
        for name, expected in (("total", self.shard.records), ("classes", self.manifest.num_classes)):
            if list(features.get(name, ())) != [expected]:
                raise DamageError(f"the header's {name} is {features.get(name)}, the manifest's {expected}")


def default_example(sample: Sample) -> bytes:
    assert sample.data is not None
    features = [
        text_feature("key", sample.key),
        _image_features(sample.format, sample.height, sample.width, sample.channels),
    ]
    if sample.label is not None:
        features.append(int_feature("label", sample.label))
    if sample.view is not None:
        features.append(int_feature("view", sample.view))
    if sample.text is not None:
        features.append(text_feature("text", sample.text))
    if sample.attributes is not None:
        features.append(float_feature("attributes", sample.attributes))
    if sample.columns:
        features += features_of(cells_of(sample.columns))
    if sample.embedding is not None:
        features.append(bytes_feature("embedding", sample.embedding.tobytes()))
    return example(*features, bytes_feature("image", sample.data))


def count_features(shard: Shard) -> list[bytes]:
    """The part of the header that Keras_insightface reads."""
    return [
        int_feature("total", shard.records),
        int_feature("classes", shard.num_classes),
        int_feature("emb_shape", shard.embedding.size if shard.embedding else 0),
        int_feature("use_fp16", int(shard.embedding is not None and shard.embedding.dtype == "float16")),
    ]


@functools.lru_cache(maxsize=1024)
def _image_features(format: str, height: int, width: int, channels: int) -> bytes:
    sizes = int_feature("height", height) + int_feature("width", width) + int_feature("channels", channels)
    return text_feature("format", format) + sizes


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
