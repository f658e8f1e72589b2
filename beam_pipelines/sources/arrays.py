"""Images held as the rows of big arrays, whatever file the arrays are in."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.array_names import ArrayInfo, Pairing, pair_arrays
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, Source
from beam_pipelines.sources.labels import NOT_A_CLASS, are_classes, as_class, as_text
from transforms.sample import Sample

_PARTITION_BYTES = 64 << 20
PARTITION_ROWS = 16384
MAX_SLAB_BYTES = 192 << 20
_PLAIN_SLAB_BYTES = 1 << 20
_LABELS_AT_ONCE = 1 << 22
_RANGE_BYTES = 32 << 20
"""So much of an array's start is looked at to infer its range."""
_STREAM_PARTITIONS = 8
"""Each unpacks the stream from its start, which is still much quicker than encoding its images."""
_SLAB_SHIFT = 32
"""An entry's offset is its slab's number above these bits, and its place in the slab below them."""


class PixelRange(NamedTuple):
    """The stored values of black and white, by which numbers of any type become 8-bit pixels."""

    low: float
    high: float
    is_inferred: bool = False

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def fault(self, values: np.ndarray) -> str | None:
        """Why an image cannot be scaled. Values beyond a range that the user gave are only clipped."""
        if not np.isfinite(values).all():
            return "the image has values that are not finite"
        if self.is_inferred and not self.holds(float(values.min()), float(values.max())):
            return f"the image has values outside {self}, unlike the first ones (give --pixel_range)"
        return None

    def holds(self, least: float, most: float) -> bool:
        slack = (self.high - self.low) / 510  # What rounds to black or white anyway.
        return self.low - slack <= least and most <= self.high + slack

    def scale(self, values: np.ndarray) -> np.ndarray:
        scaled = (values.astype(np.float64) - self.low) * (255 / (self.high - self.low))
        return np.rint(scaled).clip(0, 255).astype(np.uint8, order="C")


def _infer_range(least: float, most: float) -> PixelRange | None:
    """The usual range that such values stay in and fill more than half of, if there is one."""
    for low, high in ((0, 1), (-1, 1), (0, 255)):
        usual = PixelRange(low, high, is_inferred=True)
        if usual.holds(least, most) and most - least > (high - low) / 2:
            return usual
    return None


@dataclass(frozen=True)
class Stack:
    """One array of images, with its labels."""

    split: str | None
    images: ArrayInfo
    axes: str
    slab: int
    """How many rows are read at once: a whole chunk's, where the array is chunked."""
    labels: ArrayInfo | None
    has_classes: bool
    pixel_range: PixelRange | None = None
    """None for uint8."""

    @property
    def rows(self) -> int:
        return self.images.shape[self.axes.index("N")]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.images.shape) // self.rows * self.images.dtype.itemsize


class Partition(NamedTuple):
    stack: int
    start: int
    stop: int


class ArraySource(Source):
    """Keys are row numbers. A format says which arrays it has, and opens them."""

    heeded_flags: Sequence[str] = (
        "image_dataset",
        "label_dataset",
        "axes",
        "image_shape",
        "pixel_range",
        "stored_labels",
    )

    def __init__(self, path: str, arrays: Sequence[ArrayInfo], options: SourceOptions) -> None:
        self.path = path
        pairings, notices = pair_arrays(path, arrays, options)
        self.notices: list[str] = notices
        with self.open() as opened:
            stacks = [self._stack(opened, pairing, options) for pairing in pairings]
            self.stacks = [
                replace(stack, pixel_range=self._range(opened, stack, options)) for stack in stacks
            ]
        self.has_splits = any(stack.split for stack in self.stacks)

    @abc.abstractmethod
    def open(self) -> AbstractContextManager[Mapping[str, Any]]:
        """The arrays by name. Slicing one gives a NumPy array; damage raises an OSError without an errno."""

    def partitions(self) -> Iterator[Partition]:
        for number, stack in enumerate(self.stacks):
            step = max(min(_PARTITION_BYTES // stack.row_bytes, PARTITION_ROWS) // stack.slab, 1) * stack.slab
            if not self.seekable:
                step = math.ceil(stack.rows / _STREAM_PARTITIONS / stack.slab) * stack.slab
            for start in range(0, stack.rows, step):
                yield Partition(number, start, min(start + step, stack.rows))

    def scan(self, partition: Partition) -> Iterator[Entry]:
        stack = self.stacks[partition.stack]
        rows, size = range(partition.start, partition.stop), stack.row_bytes
        labels: list[tuple[int | str | None, str | None]] = [(None, None)] * len(rows)
        if stack.labels and stack.has_classes:
            with self.open() as arrays:
                labels = list(_scan_labels(arrays[stack.labels.name], rows))
        for row, (label, fault) in zip(rows, labels, strict=True):
            slab, place = divmod(row, stack.slab)
            yield Entry(str(row), label, stack.split, slab << _SLAB_SHIFT | place, size, fault=fault)

    def may_cut(self, before: Entry, after: Entry) -> bool:
        return self.seekable and before.offset >> _SLAB_SHIFT != after.offset >> _SLAB_SHIFT

    def read(self, partition: Partition, entries: Sequence[Entry]) -> Iterator[Sample]:
        stack = self.stacks[partition.stack]
        rows = (int(entry.key) for entry in entries)
        with self.open() as arrays:
            images = arrays[stack.images.name]
            attributes = arrays[stack.labels.name] if stack.labels and not stack.has_classes else None
            for _, slab in itertools.groupby(rows, key=lambda row: row // stack.slab):
                yield from _read_slab(images, stack, attributes, list(slab))

    def _range(self, arrays: Mapping[str, Any], stack: Stack, options: SourceOptions) -> PixelRange | None:
        if stack.images.dtype == np.uint8:
            return None
        if options.pixel_range:
            return PixelRange(*options.pixel_range)
        try:
            values = _images(arrays[stack.images.name], stack, slice(0, _RANGE_BYTES // stack.row_bytes + 1))
        except OSError as error:
            raise UsageError(
                f"{self.path}: {_damage(error)}. Copy it again, or give --pixel_range."
            ) from None
        values = values[np.isfinite(values)]
        least, most = (float(values.min()), float(values.max())) if values.size else (math.nan, math.nan)
        found = _infer_range(least, most)
        if found is None:
            raise UsageError(
                f"{self.path}: {stack.images} starts with values from {least:g} to {most:g}, so its range is "
                "not certain. Give black and white with --pixel_range=LOW,HIGH."
            )
        self.notices.append(f"Took the pixels of {stack.images.name} in {self.path} to range from {found}.")
        return found

    def _stack(self, arrays: Mapping[str, Any], pairing: Pairing, options: SourceOptions) -> Stack:
        split, images, axes, labels = pairing
        rows = images.shape[axes.index("N")]
        row_bytes = math.prod(images.shape) // rows * images.dtype.itemsize
        if row_bytes > MAX_SAMPLE_BYTES:
            raise UsageError(f"{self.path}: each image of {images} is over 512 MiB. Check --axes.")
        slab = (
            images.chunks[axes.index("N")] if images.chunks else min(_PLAIN_SLAB_BYTES // row_bytes + 1, 64)
        )
        if slab > 1 and slab * row_bytes > MAX_SLAB_BYTES:
            passes = math.ceil(slab * row_bytes / MAX_SLAB_BYTES)
            self.notices.append(
                f"The chunks of {images.name} in {self.path} span {slab} images, too many to hold at once, "
                f"so each is read about {passes} times."
            )
            slab = math.ceil(slab / passes)
        if labels is None or labels.is_text:
            return Stack(split, images, axes, slab, labels, has_classes=True)
        first_rows = range(min(rows, 1024))
        has_classes = are_classes(
            [label for label, _ in _scan_labels(arrays[labels.name], first_rows)], options
        )
        if not has_classes and options.stored_labels == "auto":
            self.notices.append(
                f"{labels.name} in {self.path} holds neither whole numbers nor one-hot rows: "
                "it is kept as attributes, not as classes."
            )
        return Stack(split, images, axes, slab, labels, has_classes)


def _images(array: Any, stack: Stack, rows: slice) -> np.ndarray:
    """Some rows as NHWC or NHW, in their stored type."""
    if len(array.shape) == 2:
        values = array[rows].reshape(-1, *stack.images.shape[1:])
    else:
        values = array[tuple(rows if axis == "N" else slice(None) for axis in stack.axes)]
    return values.transpose([stack.axes.index(axis) for axis in "NHWC" if axis in stack.axes])


def _read_slab(images: Any, stack: Stack, attributes: Any, rows: list[int]) -> Iterator[Sample]:
    wanted = slice(rows[0], rows[-1] + 1)
    try:
        slab = _images(images, stack, wanted)
        numbers = None if attributes is None else _label_rows(attributes, wanted).astype(np.float32)
    except OSError as error:
        reason = _damage(error)
        yield from (Sample(str(row)).rejected(reason) for row in rows)
        return
    scaling = stack.pixel_range
    for row in rows:
        values = slab[row - rows[0]]
        if scaling and (fault := scaling.fault(values)):
            yield Sample(str(row)).rejected(fault)
            continue
        # Copies, so that a sample that waits somewhere does not keep the whole slab alive.
        pixels = scaling.scale(values) if scaling else np.array(values, order="C")
        vector = None if numbers is None else numbers[row - rows[0]].copy()
        yield Sample.from_pixels(str(row), pixels, attributes=vector)


def _scan_labels(labels: Any, rows: range) -> Iterator[tuple[int | str | None, str | None]]:
    """The class of each row, or why it has none."""
    step = max(_LABELS_AT_ONCE // math.prod(labels.shape[1:]), 1)
    for start in rows[::step]:
        stop = min(start + step, rows.stop)
        try:
            classes = _classes(_label_rows(labels, slice(start, stop)))
        except OSError as error:
            reason = _damage(error)
            if stop - start == 1:
                yield None, reason
            else:  # Narrows the damage down to the rows that it took.
                middle = (start + stop) // 2
                yield from _scan_labels(labels, range(start, middle))
                yield from _scan_labels(labels, range(middle, stop))
        else:
            yield from ((label, NOT_A_CLASS if label is None else None) for label in classes)


def _label_rows(labels: Any, rows: slice) -> np.ndarray:
    """One row for each image, from labels shaped [N] or [N, K]."""
    values = np.asarray(labels[rows])
    return values.reshape(len(values), -1)


def _classes(values: np.ndarray) -> list[int | str | None]:
    if values.shape[1] > 1:
        is_one_hot = ((values != 0).sum(axis=1) == 1) & (values.max(axis=1) == 1)
        return [
            hot if sure else None
            for hot, sure in zip(values.argmax(axis=1).tolist(), is_one_hot, strict=True)
        ]
    return [
        as_text(value) if isinstance(value, bytes | str) else as_class(value)
        for value in values[:, 0].tolist()
    ]


def _damage(error: OSError) -> str:
    """The reason for a reject. An error of the system, which may pass, is raised again."""
    if error.errno:
        raise error
    return f"the array is damaged here: {error}"
