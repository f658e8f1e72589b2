"""StyleGAN's folder: a TFRecord file for each resolution down to 4x4, and the labels."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_pipelines.format import tfrecord
from beam_pipelines.format.example import bytes_feature, example, int_list_feature, parse_example
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard, pixels_of
from beam_pipelines.layouts.catalogue import CataloguedLayout, create_catalogue, of_one_shape
from beam_pipelines.layouts.contents import split_line, with_line
from beam_pipelines.layouts.gan import GAN_RULES, pyramid, sides, write_labels

if TYPE_CHECKING:
    from transforms.sample import Sample


class StyleGanLayout(CataloguedLayout):
    """The shard's file is the largest level. A payload holds the framed records of all levels."""

    rules = dataclasses.replace(GAN_RULES, one_hot=True, globs=("{split}/*.tfrecords*", "{split}/*.labels"))

    def pack(self, sample: Sample) -> Parts:
        levels = (level.transpose(2, 0, 1) for level in pyramid(pixels_of(sample)))
        examples = (
            example(int_list_feature("shape", level.shape), bytes_feature("data", level.tobytes()))
            for level in levels
        )
        return with_line(sample, b"".join(map(tfrecord.frame, examples)), format="raw")

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        records = of_one_shape(map(split_line, payloads))
        first, stem = next(records), f"{shard.split}/{shard.split}"
        with contextlib.ExitStack() as stack:
            names = (f"{stem}-r{side.bit_length() - 1:02d}.tfrecords" for side in sides(first[0]))
            files = [stack.enter_context(staging.create(name)) for name in names]
            catalogue = stack.enter_context(create_catalogue(shard.stem, staging))
            for line, body in itertools.chain([first], records):
                offset, at = files[0].tell(), 0
                for file in files:
                    size = tfrecord.payload_size(body[at : at + tfrecord.HEAD_SIZE]) + tfrecord.FRAME_SIZE
                    at += file.write(body[at : at + size])
                catalogue.add(line, offset=offset, size=files[0].tell() - offset)
        labels = write_labels(f"{stem}-rxx.labels", shard, catalogue.info(), staging)
        companions = [*(file.info() for file in files[1:]), *labels, catalogue.info()]
        return files[0].info().as_shard(shard.records, *companions)

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        features = parse_example(tfrecord.unframe(stored))
        planes = np.frombuffer(features["data"][0], np.uint8).reshape(list(features["shape"]))
        return dataclasses.replace(record, image=planes.transpose(1, 2, 0).tobytes())
