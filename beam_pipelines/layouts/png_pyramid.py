"""What gansformer's PyTorch trainer reads: a folder of PNG files for each resolution, and the labels."""

from __future__ import annotations

import dataclasses
import io
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_pipelines.format import tfrecord
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard, pixels_of
from beam_pipelines.layouts.catalogue import CataloguedLayout, create_catalogue, of_one_shape
from beam_pipelines.layouts.contents import split_line, with_line
from beam_pipelines.layouts.gan import GAN_RULES, pyramid, sides, write_labels

if TYPE_CHECKING:
    from transforms.sample import Sample


class PngPyramidLayout(CataloguedLayout):
    """The shard's file is its catalogue. A payload holds the PNG of each level, framed."""

    rules = dataclasses.replace(
        GAN_RULES, encodings=("raw", "png"), one_hot=True, globs=("{split}/*/*.png", "{split}/labels.npy")
    )

    def pack(self, sample: Sample) -> Parts:
        levels = (tfrecord.frame(_png(level)) for level in pyramid(pixels_of(sample)))
        return with_line(sample, b"".join(levels), format="png")

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        with staging.create_loose(shard.stem) as files, create_catalogue(shard.stem, staging) as catalogue:
            for number, (line, body) in enumerate(of_one_shape(map(split_line, payloads))):
                # The reader sorts names as text, and matches labels by position.
                largest, *_ = (
                    files.write(f"{shard.split}/{side}/{number:08d}.png", png)
                    for side, png in zip(sides(line), tfrecord.payloads(io.BytesIO(body)), strict=True)
                )
                catalogue.add(line, image={"file": largest.file, "crc32c": largest.crc32c})
        labels = write_labels(f"{shard.split}/labels.npy", shard, catalogue.info(), staging)
        return files.added_to(catalogue.info().as_shard(shard.records, *labels))

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        return record


def _png(pixels: np.ndarray) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()
