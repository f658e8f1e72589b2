"""What the StyleGAN family's layouts have in common: their rules, the pyramid and the labels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import FileInfo
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Shard
from beam_pipelines.layouts.catalogue import read_lines
from beam_pipelines.layouts.containers import npy_header
from beam_pipelines.layouts.contents import Line
from beam_pipelines.layouts.rules import Rules

GAN_RULES = Rules(
    encodings=("raw",),
    channels=(1, 3),
    one_shard=True,
    one_size=True,
    power_of_two=True,
    holds_columns=False,
)


def pyramid(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """A square image, then each half of it down to 4x4. Rounding errors are not handed down."""
    yield pixels
    level = pixels.astype(np.float32)
    while len(level) > 4:
        level = (level[::2, ::2] + level[::2, 1::2] + level[1::2, ::2] + level[1::2, 1::2]) * np.float32(0.25)
        yield np.rint(level).astype(np.uint8)


def sides(line: Line) -> list[int]:
    """Of the levels of a record's pyramid."""
    return [line["width"] >> level for level in range(line["width"].bit_length() - 2)]


def conditions(catalogue: FileInfo, staging: Staging) -> Iterator[tuple[Line, int | list[float]]]:
    """What a GAN is conditioned on, for each line of a staged catalogue, or for none.

    That is the class if any record has one, and then negative for those without. Else it is the attributes.
    """
    has_classes = any(line.get("label", -1) >= 0 for line in read_lines(staging.folder, catalogue))
    first = None
    for line in read_lines(staging.folder, catalogue):
        first = first or line
        if has_classes:
            yield line, line.get("label", -1)
        elif len(line.get("attributes", ())) != len(first.get("attributes", ())):
            raise UsageError(
                f"{first['key']} and {line['key']} have different numbers of attributes, so those cannot be "
                "a GAN's labels. Convert their inputs apart."
            )
        elif line.get("attributes"):
            yield line, line["attributes"]


def write_labels(name: str, shard: Shard, catalogue: FileInfo, staging: Staging) -> list[FileInfo]:
    """An NPY array with a float32 row for each record: one-hot, or the attributes. No file without either."""
    ids = np.arange(shard.num_classes)
    rows = (
        np.array(ids == value if isinstance(value, int) else value, "<f4")
        for _, value in conditions(catalogue, staging)
    )
    if (first := next(rows, None)) is None:
        return []
    with staging.create(name) as file:
        file.write(npy_header("<f4", shard.records, len(first)))
        for row in itertools.chain([first], rows):
            file.write(row.tobytes())
    return [file.info()]
