"""Containers in whose files an image and its embedding stand verbatim, so we read them without a library."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from beam_pipelines.format.column import feature_name
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.record import FIELDS, Record
from beam_pipelines.format.staging import checksum_of
from beam_pipelines.layouts.catalogue import CataloguedLayout, Fetch
from beam_pipelines.layouts.contents import Line, embedding_from, split_line, with_line

if TYPE_CHECKING:
    from transforms.sample import Sample


class SpanLayout(CataloguedLayout):
    """`write` gives each line the `offset` of its image, and as `embedding` that one's offset and size."""

    def pack(self, sample: Sample) -> bytes:
        assert sample.data is not None
        body = sample.data if sample.embedding is None else sample.embedding.tobytes() + sample.data
        return with_line(sample, body, size=len(sample.data), crc32c=checksum_of(body))

    def stored(self, line: Line, fetch: Fetch) -> bytes:
        image = fetch(line["offset"], line["size"])
        return fetch(*line["embedding"]) + image if "embedding" in line else image

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        vector = manifest.embedding
        size = vector.size * np.dtype(vector.dtype).itemsize if vector else 0
        return dataclasses.replace(
            record, image=stored[size:], embedding=embedding_from(stored[:size], manifest)
        )


def parts_of(payloads: Iterator[bytes]) -> Iterator[tuple[Line, bytes, bytes]]:
    """The line, image and embedding of each payload of a SpanLayout."""
    for line, body in map(split_line, payloads):
        yield line, body[-line["size"] :], body[: -line["size"]]


def row_of(line: Line) -> Line:
    """A line's fields and columns side by side, named as the default layout's features are."""
    row = {field.name: line[field.name] for field in FIELDS if field.name in line}
    return row | {feature_name(name): value for name, value in line.get("columns", {}).items()}
