"""Keras_insightface's NPZ file: `image_names`, `image_classes` and, if there are any, `embeddings`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging, checksum_of
from beam_pipelines.layouts.base import Parts, Shard
from beam_pipelines.layouts.catalogue import CataloguedLayout, create_catalogue
from beam_pipelines.layouts.containers import create_member, create_zip, npy_header
from beam_pipelines.layouts.contents import embedding_from
from beam_pipelines.layouts.image_files import ABSOLUTE_PATHS, locate_image, pack_image
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample

_ROWS_A_WRITE = 4096


class DistillNpzLayout(CataloguedLayout):
    """Embeddings stream into the file. Paths wait in memory, since their array is as wide as the longest."""

    rules = Rules(one_shard=True, needs_labels=True, holds_embeddings=True, holds_columns=False)

    def pack(self, sample: Sample) -> Parts:
        return pack_image(sample)

    def notices(self, manifest: Manifest) -> list[str]:
        return [*super().notices(manifest), ABSOLUTE_PATHS]

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        paths, labels = [], np.empty(shard.records, "<i8")
        with (
            staging.create_loose(shard.stem) as files,
            create_catalogue(shard.stem, staging) as catalogue,
            staging.create(f"{shard.split}.npz") as file,
            create_zip(file) as archive,
        ):
            with contextlib.ExitStack() as stack:
                if shard.embedding:
                    member = stack.enter_context(create_member(archive, "embeddings.npy", large=True))
                    dtype = np.dtype(shard.embedding.dtype).newbyteorder("<").str
                    member.write(npy_header(dtype, shard.records, shard.embedding.size))
                for number, payload in enumerate(payloads):
                    line, path, embedding, _ = locate_image(payload, number, shard.split, self.output, files)
                    paths.append(path)
                    labels[number] = line["label"]
                    if shard.embedding:
                        line.update(offset=file.tell(), size=len(embedding), crc32c=checksum_of(embedding))
                        member.write(embedding)
                    catalogue.add(line)
            _write_paths(archive, paths, as_bytes=shard.embedding is not None)
            with create_member(archive, "image_classes.npy", large=True) as member:
                member.write(npy_header("<i8", shard.records) + labels.tobytes())
        return files.added_to(file.info().as_shard(shard.records, catalogue.info()))

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        return dataclasses.replace(record, embedding=embedding_from(stored, manifest))


def _write_paths(archive: zipfile.ZipFile, paths: list[str], *, as_bytes: bool) -> None:
    """Keras_insightface has byte strings beside embeddings, and text otherwise."""
    stored = os.fsencode if as_bytes else str
    dtype = f"{'|S' if as_bytes else '<U'}{max(len(stored(path)) for path in paths)}"
    with create_member(archive, "image_names.npy", large=True) as member:
        member.write(npy_header(dtype, len(paths)))
        for start in range(0, len(paths), _ROWS_A_WRITE):
            member.write(np.array([*map(stored, paths[start : start + _ROWS_A_WRITE])], dtype).tobytes())
