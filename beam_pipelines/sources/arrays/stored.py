"""Arrays whose numbers stand one after another in a stream, read a few rows at a time."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.axes import ArrayInfo
from beam_pipelines.sources.arrays.source import ArraySource, StackRows
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES
from beam_pipelines.sources.streams import (
    BrokenStreamError,
    check_expansion,
    is_compressed,
    noticing_damage,
    open_unpacked,
    read_exactly,
    refusing_damage,
)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class StoredArray:
    """Where an array's numbers are."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool = False
    unpack: Opener | None = None
    """Opens the compressed stream that `offset` counts in. None if the numbers stand verbatim in the file."""
    checked: Opener | None = None
    """For verbatim numbers that have a checksum: opens a stream which tests it on reaching its end."""

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return self.unpack() if self.unpack else storage.open_read(self.path)

    def check_size(self) -> None:
        stored = storage.stat(self.path).size
        if self.unpack:
            check_expansion(self.path, stored, self.end)
        elif self.end > stored:
            raise UsageError(f"{self.path} is cut short: it has {stored} of {self.end} bytes. Copy it again.")

    def check_sum(self) -> None:
        """Reads the stream to its end, where its one checksum is, if it has one. Raises BrokenStreamError."""
        if not (opener := self.unpack or self.checked):
            return
        with opener() as stream, noticing_damage():
            length = 0
            while length <= self.end and (block := stream.read(1 << 20)):
                length += len(block)
            if self.unpack and length < self.end:
                raise EOFError


class StoredSource(ArraySource):
    """A format only says where its arrays are."""

    def __init__(
        self, path: str, stored: Mapping[str, StoredArray], options: SourceOptions, writer: str = ""
    ) -> None:
        self.stored = dict(stored)
        self.files = list(dict.fromkeys(array.path for array in stored.values()))
        self.seekable = not any(array.unpack for array in stored.values())
        for array in stored.values():
            array.check_size()
        infos = [ArrayInfo.of(name, array, writer) for name, array in stored.items()]
        super().__init__(path, infos, options)

    @contextlib.contextmanager
    def open(self) -> Iterator[Mapping[str, Any]]:
        with contextlib.ExitStack() as stack:
            yield {name: ArrayReader(array, stack) for name, array in self.stored.items()}

    def partitions(self) -> Iterator[StackRows]:
        # A checksum does not tell which rows are damaged, so the file is refused whole.
        used = [info for stack in self.stacks for info in stack.arrays]
        for array in (self.stored[info.name] for info in used):
            with refusing_damage(array.path, "an array"):
                array.check_sum()
        return super().partitions()


class ArrayReader:
    """A stored array that can be sliced. Its stream stays open, so that ascending slices cost one pass."""

    def __init__(self, array: StoredArray, stack: contextlib.ExitStack) -> None:
        self.array, self.shape, self._stack = array, array.shape, stack

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        array = self.array
        slices = list(index) if isinstance(index, tuple) else [index]
        slices += [slice(None)] * (len(array.shape) - len(slices))
        step = -1 if array.is_fortran else 1
        (outer, *inner), (length, *row_shape) = slices[::step], array.shape[::step]
        if any(part != slice(None) for part in inner):
            return self._whole[index]
        start, stop, _ = outer.indices(length)
        row_bytes = math.prod(row_shape) * array.dtype.itemsize
        rows = self._read(start * row_bytes, (stop - start) * row_bytes).reshape(-1, *row_shape)
        return rows.T if array.is_fortran else rows

    @functools.cached_property
    def _stream(self) -> IO[bytes]:
        return self._stack.enter_context(self.array.open())

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        """For slices across the stored order, each of which touches the whole array."""
        array = self.array
        order: Any = "F" if array.is_fortran else "C"
        if not array.unpack and storage.is_local(array.path):
            return np.memmap(array.path, array.dtype, "r", array.offset, array.shape, order)
        if array.end - array.offset > MAX_SAMPLE_BYTES:
            raise UsageError(
                f"{array.path} holds a large array whose images are interleaved, not one after another. "
                "Save it with N first, through numpy.ascontiguousarray."
            )
        return self._read(0, array.end - array.offset).reshape(array.shape, order=order)

    def _read(self, offset: int, size: int) -> np.ndarray:
        with noticing_damage():
            self._stream.seek(self.array.offset + offset)
        return np.frombuffer(read_exactly(self._stream, size), self.array.dtype)


class NpyRows:
    """Chosen rows of an array of something other than images. `name` is that in an NPZ file."""

    def __init__(self, array: StoredArray, name: str | None = None) -> None:
        self.array, self.name = array, name
        self.shape, self.dtype = array.shape, array.dtype
        if self.dtype.kind not in "biufSU" or not self.shape:
            raise UsageError(
                f"{self} is not plain rows of numbers or texts ({self.dtype}, shape {self.shape}). "
                "Save it again as such."
            )
        array.check_size()

    def __len__(self) -> int:
        return self.shape[0]

    def __str__(self) -> str:
        return f"{self.name} in {self.array.path}" if self.name else self.array.path

    def take(self, rows: Iterable[int]) -> Iterator[np.ndarray]:
        """These rows, which must ascend. A compressed array is read from its start. Raises UsageError."""
        with contextlib.ExitStack() as stack, refusing_damage(str(self), "an array"):
            reader = ArrayReader(self.array, stack)
            for row in rows:
                yield np.array(reader[row : row + 1][0])


def unpacker(path: str) -> Opener | None:
    """How to open a file that is compressed as a whole; None for one that is not."""
    return functools.partial(open_unpacked, path) if is_compressed(storage.read_range(path, 0, 8)) else None


def read_npy_header(path: str, stream: IO[bytes], unpack: Opener | None) -> StoredArray:
    """The array whose header starts at the stream's position. Raises BrokenStreamError."""
    try:
        major, _ = np.lib.format.read_magic(stream)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
    except OSError:
        raise
    except Exception:  # NumPy parses the header as Python source, which can fail in many ways.
        raise BrokenStreamError("the array's header is missing or damaged") from None
    if min(shape, default=0) < 0:
        raise BrokenStreamError("the array's header is damaged")
    return StoredArray(path, stream.tell(), shape, dtype, is_fortran, unpack)
