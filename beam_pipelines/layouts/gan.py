"""What the StyleGAN family's layouts have in common: their rules, the pyramid and the labels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import FileInfo
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Shard
from beam_pipelines.layouts.catalogue import Line
from beam_pipelines.layouts.containers import npy_header
from beam_pipelines.layouts.rules import Rules

GAN_RULES = Rules(encodings=("raw",), channels=(1, 3), one_shard=True, one_size=True, power_of_two=True)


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


def condition(line: Line, first: Line) -> int | list[float] | None:
    """What a GAN is conditioned on: the class, or else the attributes. `first` is its split's first."""
    if first.get("label", -1) >= 0:
        return line["label"]
    if len(line.get("attributes", ())) != len(first.get("attributes", ())):
        raise UsageError(
            f"{first['key']} and {line['key']} have different numbers of attributes, so those cannot be a "
            "GAN's labels. Convert their inputs apart."
        )
    return line.get("attributes")


class LabelsFile(contextlib.ExitStack):
    """An NPY array with a float32 row for each record: one-hot, or the attributes. Not written without."""

    def __init__(self, name: str, shard: Shard, first: Line, staging: Staging) -> None:
        super().__init__()
        self._first = first
        example = condition(first, first)
        self._width = shard.num_classes if isinstance(example, int) else len(example or ())
        self._file = self.enter_context(staging.create(name)) if self._width else None
        if self._file:
            self._file.write(npy_header("<f4", shard.records, self._width))

    def add(self, line: Line) -> None:
        value = condition(line, self._first)
        if self._file:
            row = np.arange(self._width) == value if isinstance(value, int) else np.array(value)
            self._file.write(row.astype("<f4").tobytes())

    def infos(self) -> list[FileInfo]:
        return [self._file.info()] if self._file else []
