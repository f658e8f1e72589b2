"""WebDataset: tar files in which neighbouring members with one stem are a sample."""

from __future__ import annotations

import base64
import re
import tarfile
from collections.abc import Iterator

import numpy as np

from beam_pipelines.format.column import feature_name
from beam_pipelines.format.digests import short_digest
from beam_pipelines.format.example import utf8
from beam_pipelines.format.manifest import FileInfo, Manifest, ShardInfo
from beam_pipelines.format.staging import StagedFile, Staging
from beam_pipelines.layouts.base import Shard
from beam_pipelines.layouts.catalogue import create_catalogue
from beam_pipelines.layouts.containers import npy_header
from beam_pipelines.layouts.contents import Line, dumped, strict_json
from beam_pipelines.layouts.image_files import EXTENSIONS
from beam_pipelines.layouts.rules import Rules
from beam_pipelines.layouts.spans import SpanLayout, parts_of, row_of
from beam_pipelines.layouts.webdataset_card import write_card


class WebDatasetLayout(SpanLayout):
    rules = Rules(
        encodings=("auto", "jpeg", "png", "webp"),
        holds_embeddings=True,
        needs_names=True,
        globs=("{split}-*.tar",),
    )

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        assert shard.dataset is not None
        binary = {column.name for column in shard.dataset.schema if column.kind == "bytes"}
        with staging.create(f"{shard.stem}.tar") as file, create_catalogue(shard.stem, staging) as catalogue:
            for number, (line, image, embedding, paired) in enumerate(parts_of(payloads)):
                # Not the key, which views share, and in which a dot would start the extension.
                stem = f"{shard.number:05d}{number:07d}"
                line["offset"] = _add(file, f"{stem}.{EXTENSIONS[line['format']]}", image)
                if vector := shard.embedding:
                    header = npy_header(np.dtype(vector.dtype).newbyteorder("<").str, *vector.dimensions)
                    offset = _add(file, f"{stem}.embedding.npy", header + embedding)
                    line["embedding"] = offset + len(header), len(embedding)
                row = row_of(line)
                for name, data in paired.items():
                    member = _paired_member(name, data)
                    line["paired"][name] = _add(file, f"{stem}.{member}", data), len(data), member
                    del row[feature_name(name)]
                for extension, data in _members(row, binary):
                    _add(file, f"{stem}.{extension}", data)
                catalogue.add(line)
            file.write(bytes(2 * tarfile.BLOCKSIZE))
        return file.info().as_shard(shard.records, catalogue.info())

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        return [write_card(manifest, staging)]


def _paired_member(name: str, data: bytes) -> str:
    """What follows the stem. Readers take such names in lower case, and decode by their ends."""
    extension = "png" if data.startswith(b"\x89PNG") else "jpg" if data.startswith(b"\xff\xd8") else "tiff"
    plain = re.sub(r"[^a-z0-9-]", "_", name.lower())[:60]
    return f"{plain if plain == name.lower() else plain + format(short_digest(name) >> 40, 'x')}.{extension}"


def _members(row: Line, binary: set[str]) -> Iterator[tuple[str, bytes]]:
    """What has an extension that the package decodes gets a member, and the rest goes in one of JSON."""
    if "label" in row:
        yield "cls", b"%d" % row["label"]
    if "text" in row:
        yield "txt", utf8(row.pop("text"))
    if "mask" in binary and isinstance(row.get("mask"), str):
        yield "mask.png", base64.b64decode(row.pop("mask"))
    if "objects/mask" in binary:
        for number, mask in enumerate(row.pop("objects/mask", ())):
            yield f"mask{number}.png", base64.b64decode(mask)
    yield "json", strict_json(dumped(row), lambda _: None)


def _add(file: StagedFile, name: str, data: bytes) -> int:
    """Writes a member that has no time or owner. Returns the offset of its data."""
    member = tarfile.TarInfo(name)
    member.size = len(data)
    file.write(member.tobuf(tarfile.USTAR_FORMAT))
    offset = file.tell()
    file.write(data + bytes(-len(data) % tarfile.BLOCKSIZE))
    return offset
