"""For readers that open each image by its path: the input's own file if it will do, or else one of ours."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from beam_pipelines import storage
from beam_pipelines.format.staging import LooseFiles, checksum_of
from beam_pipelines.layouts.base import Parts
from beam_pipelines.layouts.contents import Line, split_line, with_line

if TYPE_CHECKING:
    from transforms.sample import Sample

EXTENSIONS = {"jpeg": "jpg", "png": "png", "webp": "webp"}
ABSOLUTE_PATHS = (
    "This layout's reader needs the absolute path of each image, so the dataset names your folders. "
    "To share it, convert it to another layout."
)


class Located(NamedTuple):
    line: Line
    path: str
    """Absolute, and right once the dataset is committed."""
    embedding: bytes
    further: bytes


def pack_image(sample: Sample, further: bytes = b"") -> Parts:
    """The payload for `locate_image`, which gives `further` back."""
    data, origin = sample.data, sample.origin
    assert data is not None
    embedding = b"" if sample.embedding is None else sample.embedding.tobytes()
    sizes = len(embedding), len(further)
    is_verbatim = origin and not origin.offset and origin.data == data and os.path.isfile(origin.path)
    if origin and is_verbatim and os.path.getsize(origin.path) == len(data):
        image = {"path": origin.path, "crc32c": checksum_of(data)}
        return with_line(sample, embedding + further, image=image, sizes=sizes)
    return with_line(sample, embedding + further + data, sizes=sizes)


def locate_image(payload: bytes, number: int, split: str, output: str, files: LooseFiles) -> Located:
    """Writes the image among `files`, in a folder for its class, unless the input has it as a file."""
    line, body = split_line(payload)
    first, second = line.pop("sizes")
    embedding, further, image = body[:first], body[first : first + second], body[first + second :]
    if "image" in line:
        return Located(line, line["image"]["path"], embedding, further)
    name = f"images/{split}/{line['label']}/{number}.{EXTENSIONS[line['format']]}"
    line["image"] = {"file": name, "crc32c": files.write(name, image).crc32c}
    return Located(line, storage.join(output, name), embedding, further)
