"""MATLAB's version 5 files, in which SVHN comes. SciPy would load them whole; here they are streamed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import math
import re
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.questions import question, split_question
from beam_pipelines.sources.arrays.axes import MATLAB, SCIPY
from beam_pipelines.sources.arrays.stored import Opener, StoredArray, StoredSource
from beam_pipelines.sources.base import Entry, NoImagesError
from beam_pipelines.sources.fields import left_out
from beam_pipelines.sources.streams import BrokenStreamError, read_exactly, refusing_damage
from beam_pipelines.wording import first_of

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES = range(6, 16)
_DTYPES = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8", 12: "<i8", 13: "<u8"}


class MatlabSource(StoredSource):
    def __init__(self, path: str, options: SourceOptions) -> None:
        with refusing_damage(path, "a MATLAB file"):
            variables = dict(_variables(path))
        arrays = {name: array for name, array in variables.items() if array}
        others = [name for name in variables if name and name not in arrays]
        is_svhn = set(arrays) == {"X", "y"} and arrays["X"].shape[:3] == (32, 32, 3)
        if is_svhn and not options.axes:
            options = dataclasses.replace(options, axes="HWCN")
        by_scipy = re.search(rb"Platform: (posix|nt),", storage.read_range(path, 0, _HEADER_BYTES))
        try:
            super().__init__(path, arrays, options, SCIPY if by_scipy else MATLAB)
        except NoImagesError as error:
            unread = f" Cells, structs and text are not read: {first_of(others)}." * bool(others)
            problem, choices = split_question(str(error))
            raise question(problem + unread, choices, NoImagesError) from None
        self.unused = [*self.unused, *left_out("MATLAB cell, struct or text", others)]
        with self.open() as opened, refusing_damage(path, "a MATLAB file"):
            self.ten_is_zero = is_svhn and set(np.unique(opened["y"][:])) <= set(range(1, 11))
        if self.ten_is_zero:
            self.notices.append(f"Took {path} for SVHN, whose label 10 is the digit 0 and becomes 0.")

    def scan(self, partition: Any) -> Iterator[Entry]:
        for entry in super().scan(partition):
            yield entry._replace(fields={"y": 0}) if self.ten_is_zero and entry.fields == {"y": 10} else entry


def _variables(path: str) -> Iterator[tuple[str, StoredArray | None]]:
    """The variables at the top of the file, with their arrays if they are numeric."""
    size, offset = storage.stat(path).size, _HEADER_BYTES
    with storage.open_read(path) as file:
        if read_exactly(file, _HEADER_BYTES)[-4:] != b"\0\1IM":
            raise BrokenStreamError("it is not a little-endian file of version 5 to 7")
        while offset < size:
            file.seek(offset)
            kind, length = struct.unpack("<II", read_exactly(file, 8))
            if offset + 8 + length > size:
                raise EOFError
            if kind == _COMPRESSED:
                unpack = functools.partial(_open_compressed, path, offset + 8)
                with unpack() as stream:
                    read_exactly(stream, 8)
                    yield from _matrix(path, stream, unpack)
            elif kind == _MATRIX:
                yield from _matrix(path, file, None)
            offset += 8 + length


def _matrix(path: str, stream: IO[bytes], unpack: Opener | None) -> Iterator[tuple[str, StoredArray | None]]:
    flags = _field(stream)
    if not flags or flags[0] >= _NUMERIC_CLASSES.stop:  # Objects have another header.
        return
    sizes, name = _field(stream), _field(stream).decode("latin1")
    if flags[0] not in _NUMERIC_CLASSES:
        yield name, None
        return
    shape = struct.unpack_from(f"<{len(sizes) // 4}I", sizes)
    kind, length, _ = _tag(stream)
    if kind not in _DTYPES or length != math.prod(shape) * np.dtype(_DTYPES[kind]).itemsize:
        raise BrokenStreamError(f"the header of {name!r} is damaged")
    if len(shape) == 2 and 1 in shape:  # MATLAB has no vectors.
        shape = (math.prod(shape),)
    yield name, StoredArray(path, stream.tell(), shape, np.dtype(_DTYPES[kind]), True, unpack)


def _tag(stream: IO[bytes]) -> tuple[int, int, int]:
    """The type, length and padding of the next field. One of up to four bytes has a short tag."""
    kind, short_length = struct.unpack("<HH", read_exactly(stream, 4))
    if short_length:
        return kind, short_length, -short_length % 4
    length = int.from_bytes(read_exactly(stream, 4), "little")
    return kind, length, -length % 8


def _field(stream: IO[bytes]) -> bytes:
    _, length, padding = _tag(stream)
    if length > 4096:
        raise BrokenStreamError("the header of an array is damaged")
    return read_exactly(stream, length + padding)[:length]


@contextlib.contextmanager
def _open_compressed(path: str, offset: int) -> Iterator[IO[bytes]]:
    with storage.open_read(path) as file:
        yield io.BufferedReader(_Inflated(file, offset))


class _Inflated(io.RawIOBase):
    """The zlib stream that starts at an offset of a file. Seeking backwards starts it again."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        self._file, self._start = file, start
        self._rewind()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._inflater.eof:
            stored = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            data = self._inflater.decompress(stored, len(buffer))
            if not stored and not data:
                raise EOFError
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (self._position if whence == io.SEEK_CUR else 0)
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(target - self._position, 1 << 20)):
            pass
        return self._position

    def _rewind(self) -> None:
        self._file.seek(self._start)
        self._inflater, self._position = zlib.decompressobj(), 0
