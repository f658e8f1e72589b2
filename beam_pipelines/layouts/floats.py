"""fenwicks' arrays: `image` is a flat list of floats, pixels, a teacher's output or an array's numbers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_pipelines.format.example import bytes_feature, example, float_feature, int_feature
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import DTYPES, RAW_TYPES, Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard, pixels_of
from beam_pipelines.layouts.catalogue import of_one_shape
from beam_pipelines.layouts.contents import Features, dumped, further_features, split_line, with_line
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from beam_pipelines.options import Options
    from transforms.sample import Sample

_PIXELS = Rules(encodings=("raw", "float32"), one_size=True, holds_bands=True, globs=("{split}-*",))
_NUMBERS = dataclasses.replace(_PIXELS, one_size=False)
_EMBEDDINGS = Rules(holds_embeddings=True, needs_embeddings=True, globs=_PIXELS.globs)


class FloatsLayout(ExampleLayout):
    rules = _PIXELS

    def rules_for(self, options: Options) -> Rules:
        if options.images.encoding == "float32":
            return _NUMBERS
        return _EMBEDDINGS if options.teacher.teacher else _PIXELS

    def pack(self, sample: Sample) -> Parts:
        label = b"" if sample.label is None else int_feature("label", sample.label)
        further = further_features(sample)
        if sample.format in DTYPES and sample.data is not None:
            numbers = float_feature("image", np.frombuffer(sample.data, RAW_TYPES[sample.format]))
            return with_line(sample, example(label, further, numbers))
        if not self.rules.holds_embeddings:
            pixels = float_feature("image", pixels_of(sample).ravel())
            return with_line(sample, example(label, further, pixels), format="raw")
        assert sample.data is not None and sample.embedding is not None
        embedding = float_feature("image", sample.embedding)
        return with_line(sample, example(label, further, embedding, bytes_feature("encoded", sample.data)))

    def file_name(self, shard: Shard) -> str:
        return shard.stem

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        records = map(split_line, payloads)
        checked = records if shard.embedding else of_one_shape(records)
        return self.write_examples(shard, ((dumped(line), body) for line, body in checked), staging)

    def complete(self, features: Features, record: Record, manifest: Manifest) -> Record:
        values = np.array(features["image"], np.float32)
        if manifest.embedding is None:
            stored = values.astype(RAW_TYPES[record.format])
            return dataclasses.replace(record, image=stored.tobytes())
        embedding = values.astype(manifest.embedding.dtype).reshape(manifest.embedding.dimensions)
        return dataclasses.replace(record, image=features["encoded"][0], embedding=embedding)
