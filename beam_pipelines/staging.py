"""Writing the files of a dataset where no reader looks yet, with the checksums for its manifest."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import google_crc32c

from beam_pipelines import storage
from beam_pipelines.manifest import FileInfo


class Checksum:
    """The size and CRC-32C of bytes as they go by."""

    def __init__(self) -> None:
        self.size = 0
        self._crc = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._crc = google_crc32c.extend(self._crc, data)

    def info(self, name: str) -> FileInfo:
        return FileInfo(name, self.size, f"{self._crc:08x}")


class StagedFile:
    """A file being written, front to back."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name = name
        self._stream = stream
        self._checksum = Checksum()

    def write(self, data: bytes) -> int:
        self._checksum.add(data)
        return self._stream.write(data)

    def info(self) -> FileInfo:
        return self._checksum.info(self._name)


@dataclass(frozen=True)
class Staging:
    """A folder on the output's file system. Names are those that the files will have in the output."""

    folder: str

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[StagedFile]:
        with storage.publish(storage.join(self.folder, name), durable=True) as stream:
            yield StagedFile(name, stream)

    def write(self, name: str, data: bytes) -> FileInfo:
        with self.create(name) as file:
            file.write(data)
        return file.info()
