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

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.array_axes import ArrayInfo
from beam_pipelines.sources.array_names import Pairing, pair_arrays
from beam_pipelines.sources.array_rows import Found, damage, matrix, scan_field, scan_labels
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, Source
from beam_pipelines.sources.fields import left_out
from beam_pipelines.sources.labels import are_classes
from beam_pipelines.sources.pixel_range import PixelRange, infer_range
from transforms.headers import sniff
from transforms.sample import Sample

_PARTITION_BYTES = 64 << 20
PARTITION_ROWS = 16384
MAX_SLAB_BYTES = 192 << 20
_PLAIN_SLAB_BYTES = 1 << 20
_FILE_BYTES = 64 << 10
"""What an image file is taken to weigh, where an array does not say."""
_RANGE_BYTES = 32 << 20
"""So much of an array's start is looked at to infer its range."""
_STREAM_PARTITIONS = 8
"""Each unpacks the stream from its start, which is still much quicker than encoding its images."""
_SLAB_SHIFT = 32
"""An entry's offset is its slab's number above these bits, and its place in the slab below them."""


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
    fields: Mapping[str, ArrayInfo]
    keeps_numbers: bool
    pixel_range: PixelRange | None = None
    """None for uint8."""

    @property
    def rows(self) -> int:
        return self.images.shape[self.axes.index("N")]

    @property
    def row_bytes(self) -> int:
        return _row_bytes(self.images, self.rows)

    @property
    def arrays(self) -> list[ArrayInfo]:
        return [self.images, *filter(None, [self.labels]), *self.fields.values()]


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
        "keep_numbers",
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
        used = {array.name for stack in self.stacks for array in stack.arrays}
        others = [array for array in arrays if array.name not in used and 0 not in array.shape]
        remedy = "--image_dataset or --label_dataset"
        self.unused = left_out(f"array of {storage.basename(path)}", others, remedy)

    @property
    def has_only_numbers(self) -> bool:
        return not any(stack.images.is_encoded for stack in self.stacks)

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
        labels: list[Found] = [(None, None)] * len(rows)
        fields = {}
        if stack.fields or (stack.labels and stack.has_classes):
            with self.open() as arrays:
                if stack.labels and stack.has_classes:
                    labels = list(scan_labels(stack.labels, arrays[stack.labels.name], rows))
                for name, info in stack.fields.items():
                    fields[name] = list(scan_field(info, arrays[info.name], rows))
        for at, (row, (label, fault)) in enumerate(zip(rows, labels, strict=True)):
            slab, place = divmod(row, stack.slab)
            own = {}
            for name, found in fields.items():
                own[name], fault = found[at][0], fault or found[at][1]
            offset = slab << _SLAB_SHIFT | place
            yield Entry(str(row), label, stack.split, offset, size, fault=fault, fields=own or None)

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
        if stack.images.dtype == np.uint8 or stack.images.is_encoded or stack.keeps_numbers:
            return None
        if options.pixel_range:
            return PixelRange(*options.pixel_range)
        try:
            values = _images(arrays[stack.images.name], stack, slice(0, _RANGE_BYTES // stack.row_bytes + 1))
        except OSError as error:
            raise UsageError(f"{self.path}: {damage(error)}. Copy it again, or give --pixel_range.") from None
        found = infer_range(f"{self.path}: {stack.images}", values)
        self.notices.append(f"Took the pixels of {stack.images.name} in {self.path} to range from {found}.")
        return found

    def _stack(self, arrays: Mapping[str, Any], pairing: Pairing, options: SourceOptions) -> Stack:
        split, images, axes, labels, fields = pairing
        rows = images.shape[axes.index("N")]
        row_bytes = _row_bytes(images, rows)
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
        # One that cannot be read at all, for want of its decompressor, must not cost every sample.
        fields = {
            name: info
            for name, info in fields.items()
            if not next(scan_field(info, arrays[info.name], range(1)))[1]
        }
        stack = Stack(split, images, axes, slab, labels, True, fields, options.keep_numbers)
        if labels is None or labels.is_text:
            return stack
        first_labels = scan_labels(labels, arrays[labels.name], range(min(rows, 1024)))
        has_classes = are_classes([label for label, _ in first_labels], options)
        if not has_classes and options.stored_labels == "auto":
            self.notices.append(
                f"{labels.name} in {self.path} holds neither whole numbers nor one-hot rows: "
                "it is kept as attributes, not as classes."
            )
        return replace(stack, has_classes=has_classes)


def _row_bytes(images: ArrayInfo, rows: int) -> int:
    return _FILE_BYTES if images.dtype.hasobject else math.prod(images.shape) // rows * images.dtype.itemsize


def _images(array: Any, stack: Stack, rows: slice) -> np.ndarray:
    """Some rows as NHWC or NHW, in their stored type. Numbers that are kept only get N first."""
    if len(array.shape) != len(stack.images.shape):
        values = stack.images.take(array, rows).reshape(-1, *stack.images.shape[1:])
    else:
        values = array[tuple(rows if axis == "N" else slice(None) for axis in stack.axes)]
    if stack.keeps_numbers:
        return np.moveaxis(values, stack.axes.index("N"), 0)
    return values.transpose([stack.axes.index(axis) for axis in "NHWC" if axis in stack.axes])


def _read_slab(images: Any, stack: Stack, attributes: Any, rows: list[int]) -> Iterator[Sample]:
    wanted = slice(rows[0], rows[-1] + 1)
    try:
        slab = _images(images, stack, wanted)
        numbers = None
        if stack.labels and attributes is not None:
            numbers = matrix(stack.labels, attributes, wanted).astype(np.float32)
    except OSError as error:
        reason = damage(error)
        yield from (Sample(str(row)).rejected(reason) for row in rows)
        return
    scaling = stack.pixel_range
    for row in rows:
        key, values = str(row), slab[row - rows[0]]
        # Copies, so that a sample that waits somewhere does not keep the whole slab alive.
        vector = None if numbers is None else numbers[row - rows[0]].copy()
        if stack.images.is_encoded:
            yield Sample(key, file_in(slab, row - rows[0]), attributes=vector)
        elif stack.keeps_numbers:
            yield Sample.from_numbers(key, values.copy(), attributes=vector)
        elif scaling and (fault := scaling.fault(values)):
            yield Sample(key).rejected(fault)
        else:
            pixels = scaling.scale(values) if scaling else np.array(values, order="C")
            yield Sample.from_pixels(key, pixels, attributes=vector)


def file_in(items: np.ndarray, row: int) -> bytes:
    """The file that an item holds. Strings of one length are padded with zeros, which a file may end in."""
    if items.dtype.hasobject:
        return bytes(items[row])
    padded = items[row : row + 1].tobytes()
    return padded.rstrip(b"\0") if sniff(padded) in ("jpeg", "png") else padded
