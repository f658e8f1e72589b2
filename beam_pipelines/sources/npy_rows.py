"""Reading the rows of an NPY array front to back, without holding it."""

from __future__ import annotations

import contextlib
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError

_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (EOFError, ValueError, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


class NpyRows:
    """An NPY file, or the array `name` of an NPZ file. Damage raises UsageError."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.path = path
        self.name = name
        self.is_compressed = False
        with self._open() as stream:
            version = np.lib.format.read_magic(stream)
            read = (
                np.lib.format.read_array_header_1_0
                if version[0] == 1
                else np.lib.format.read_array_header_2_0
            )
            self.shape, is_fortran, self.dtype = read(stream)
            self._start = stream.tell()
        if self.dtype.kind not in "biufSU" or not self.shape or (is_fortran and len(self.shape) > 1):
            raise UsageError(
                f"{self} is not plain rows of numbers or texts ({self.dtype}, shape {self.shape}"
                f"{', Fortran order' * is_fortran}). Save it again as such."
            )

    def __len__(self) -> int:
        return self.shape[0]

    def __str__(self) -> str:
        return f"{self.name} in {self.path}" if self.name else self.path

    def take(self, rows: Iterable[int]) -> Iterator[np.ndarray]:
        """These rows, which must ascend. A compressed array is read from its start."""
        size = self.dtype.itemsize * math.prod(self.shape[1:])
        with self._open() as stream:
            for row in rows:
                stream.seek(self._start + row * size)
                yield np.frombuffer(stream.read(size), self.dtype).reshape(self.shape[1:])

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        """A stream that stands at the array's header."""
        try:
            with storage.open_read(self.path) as file:
                if self.name is None:
                    yield file
                    return
                with zipfile.ZipFile(file) as archive:
                    member = archive.getinfo(f"{self.name}.npy")
                    self.is_compressed = member.compress_type != zipfile.ZIP_STORED
                    if self.is_compressed:
                        with archive.open(member) as stream:
                            yield stream
                        return
                # Before Python 3.12, zipfile reads all that it seeks over.
                file.seek(member.header_offset)
                file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
                yield file
        except KeyError:
            raise UsageError(f"{self.path} has no array {self.name}. Check --input.") from None
        except _DAMAGE as error:
            raise UsageError(f"{self} is cut short or damaged ({error}). Copy it again.") from None
