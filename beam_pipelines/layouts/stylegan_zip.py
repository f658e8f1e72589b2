"""The zip that stylegan2-ada-pytorch and StyleGAN3 read: numbered images, and labels in `dataset.json`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging, checksum_of
from beam_pipelines.layouts.base import Parts, Shard
from beam_pipelines.layouts.catalogue import CataloguedLayout, create_catalogue, of_one_shape
from beam_pipelines.layouts.containers import create_member, create_zip
from beam_pipelines.layouts.contents import Line, split_line, with_line
from beam_pipelines.layouts.gan import GAN_RULES, conditions
from beam_pipelines.layouts.image_files import EXTENSIONS

if TYPE_CHECKING:
    from transforms.sample import Sample


class StyleGanZipLayout(CataloguedLayout):
    rules = dataclasses.replace(GAN_RULES, encodings=("png", "jpeg"))

    def pack(self, sample: Sample) -> Parts:
        assert sample.data is not None
        return with_line(sample, sample.data, crc32c=checksum_of(sample.data))

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        with staging.create(f"{shard.split}.zip") as file, create_zip(file) as archive:
            with create_catalogue(shard.stem, staging) as catalogue:
                for number, (line, image) in enumerate(of_one_shape(map(split_line, payloads))):
                    with create_member(archive, _member_name(number, line)) as member:
                        catalogue.add(line, offset=file.tell(), size=len(image))
                        member.write(image)
            # No entry is more than twice as long as its line in the catalogue.
            with create_member(archive, "dataset.json", large=catalogue.info().bytes > 1 << 30) as member:
                member.writelines(_dataset_json(conditions(catalogue.info(), staging)))
        return file.info().as_shard(shard.records, catalogue.info())

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        return dataclasses.replace(record, image=stored)


def _member_name(number: int, line: Line) -> str:
    return f"{number // 1000:05d}/img{number:08d}.{EXTENSIONS[line['format']]}"


def _dataset_json(labelled: Iterable[tuple[Line, int | list[float]]]) -> Iterator[bytes]:
    yield b'{"labels": '
    number = None
    for number, (line, label) in enumerate(labelled):
        if isinstance(label, int) and label < 0:
            raise UsageError(
                f"{line['key']} has no class, unlike others of its split, and StyleGAN's zip needs one for "
                "every image or for none. Label it, leave it out, or give --no_labels; then add --overwrite."
            )
        yield (b", " if number else b"[") + json.dumps([_member_name(number, line), label]).encode()
    yield b"null}" if number is None else b"]}"
