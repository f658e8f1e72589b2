"""Containers in whose files an image and its embedding stand verbatim, so we read them without a library."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_pipelines.format.column import feature_name
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.record import FIELDS, Record
from beam_pipelines.format.staging import checksum_of
from beam_pipelines.layouts.base import Parts
from beam_pipelines.layouts.catalogue import CataloguedLayout, Fetch
from beam_pipelines.layouts.contents import Line, embedding_from, paired_of, split_line, with_line

if TYPE_CHECKING:
    from transforms.sample import Sample


class SpanLayout(CataloguedLayout):
    """`write` gives each line the `offset` of its image. As `embedding`, and by name under `paired`, it gives
    the offset and size of those.
    """

    def pack(self, sample: Sample) -> Parts:
        assert sample.data is not None
        body = sample.data if sample.embedding is None else sample.embedding.tobytes() + sample.data
        paired = paired_of(sample)
        body = b"".join([*paired.values(), body]) if paired else body
        more = {"paired": {name: (0, len(data)) for name, data in paired.items()}} if paired else {}
        return with_line(sample, body, size=len(sample.data), crc32c=checksum_of(body), **more)

    def stored(self, line: Line, fetch: Fetch) -> bytes:
        image = fetch(line["offset"], line["size"])
        body = fetch(*line["embedding"]) + image if "embedding" in line else image
        return b"".join([*(fetch(*span[:2]) for span in line.get("paired", {}).values()), body])

    def unpack_line(self, stored: bytes, line: Line, manifest: Manifest, image: bytes) -> Record:
        paired, rest = _cut_paired(line, stored)
        record = super().unpack_line(rest, line, manifest, image)
        record.columns.update(paired)
        return record

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        vector = manifest.embedding
        size = vector.size * np.dtype(vector.dtype).itemsize if vector else 0
        return dataclasses.replace(
            record, image=stored[size:], embedding=embedding_from(stored[:size], manifest)
        )


class Part(NamedTuple):
    """A payload of a SpanLayout, taken apart."""

    line: Line
    image: bytes
    embedding: bytes
    paired: dict[str, bytes]


def parts_of(payloads: Iterator[bytes]) -> Iterator[Part]:
    for line, body in map(split_line, payloads):
        paired, rest = _cut_paired(line, body)
        yield Part(line, rest[-line["size"] :], rest[: -line["size"]], paired)


def _cut_paired(line: Line, body: bytes) -> tuple[dict[str, bytes], bytes]:
    """The paired images at the start of a body, and what follows them."""
    paired, at = {}, 0
    for name, (_, size, *_) in line.get("paired", {}).items():
        paired[name], at = body[at : at + size], at + size
    return paired, body[at:]


def row_of(line: Line) -> Line:
    """A line's fields and columns side by side, named as the default layout's features are."""
    row = {field.name: line[field.name] for field in FIELDS if field.name in line}
    return row | {feature_name(name): value for name, value in line.get("columns", {}).items()}
