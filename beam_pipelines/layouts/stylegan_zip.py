"""The zip that stylegan2-ada-pytorch and StyleGAN3 read: numbered images, and labels in `dataset.json`."""

from __future__ import annotations

import dataclasses
import json
import shutil
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging, checksum_of
from beam_pipelines.layouts.base import Shard
from beam_pipelines.layouts.catalogue import CataloguedLayout, create_catalogue, split_line, with_line
from beam_pipelines.layouts.containers import create_member, create_zip
from beam_pipelines.layouts.gan import GAN_RULES, condition
from beam_pipelines.layouts.image_files import EXTENSIONS
from beam_pipelines.layouts.shapes import of_one_shape

if TYPE_CHECKING:
    from transforms.sample import Sample


class StyleGanZipLayout(CataloguedLayout):
    rules = dataclasses.replace(GAN_RULES, encodings=("png", "jpeg"))

    def pack(self, sample: Sample) -> bytes:
        assert sample.data is not None
        return with_line(sample, sample.data, crc32c=checksum_of(sample.data))

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        first = None
        with (
            create_catalogue(shard.stem, staging) as catalogue,
            staging.create(f"{shard.split}.zip") as file,
            create_zip(file) as archive,
            tempfile.SpooledTemporaryFile(16 << 20) as labels,
        ):
            for number, (line, image) in enumerate(of_one_shape(map(split_line, payloads))):
                first = first or line
                name = f"{number // 1000:05d}/img{number:08d}.{EXTENSIONS[line['format']]}"
                with create_member(archive, name) as member:
                    catalogue.add(line, offset=file.tell(), size=len(image))
                    member.write(image)
                if (label := condition(line, first)) is not None:
                    labels.write((b", " if number else b"[") + json.dumps([name, label]).encode())
            labels.write(b"]}" if labels.tell() else b"null}")
            with create_member(archive, "dataset.json", large=labels.tell() > 1 << 30) as member:
                member.write(b'{"labels": ')
                labels.seek(0)
                shutil.copyfileobj(labels, member)
        return ShardInfo(**vars(file.info()), records=shard.records, companions=[catalogue.info()])

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        return dataclasses.replace(record, image=stored)
