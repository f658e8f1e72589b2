"""Writing the files of a dataset where no reader looks yet, with the checksums for its manifest."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import google_crc32c

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.manifest import FileInfo, LooseInfo, Manifest, ShardInfo

_LOOSE_FILES_AT_ONCE = 256
_LOOSE_BYTES_AT_ONCE = 16 << 20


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


def checksum_of(data: bytes) -> str:
    return f"{google_crc32c.value(data):08x}"


def file_info(root: str, name: str) -> FileInfo:
    """Reads a whole file to describe it."""
    checksum = Checksum()
    with storage.open_read(storage.join(root, name)) as stream:
        while block := stream.read(1 << 20):
            checksum.add(block)
    return checksum.info(name)


def loose_files(root: str, shard: ShardInfo) -> Iterator[FileInfo]:
    """The files that a shard's listing names. Raises DamageError, before the first, if it is not sound."""
    if shard.loose is None:
        return
    name = shard.loose.listing
    try:
        if file_info(root, name) not in shard.companions:
            raise DamageError(f"{name}: the listing fails its checksum")
        with storage.open_read(storage.join(root, name)) as lines:
            yield from (FileInfo(**json.loads(line)) for line in lines)
    except storage.StoreSetupError:
        raise
    except (FileNotFoundError, RecursionError, TypeError, ValueError) as error:
        raise DamageError(f"{name}: the listing cannot be read ({error})") from None


def loose_names(root: str, manifest: Manifest) -> Iterator[str]:
    return (file.file for shard in manifest.all_shards() for file in loose_files(root, shard))


class StagedFile:
    """A file being written, front to back."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name = name
        self._stream = stream
        self._checksum = Checksum()

    def write(self, data: bytes) -> int:
        self._checksum.add(data)
        return self._stream.write(data)

    def tell(self) -> int:
        return self._checksum.size

    def flush(self) -> None:
        """For writers that call it. The bytes are flushed when the file is published."""

    def info(self) -> FileInfo:
        return self._checksum.info(self._name)


class LooseFiles:
    """Many small files being written, and their listing."""

    def __init__(self, folder: str, listing: StagedFile) -> None:
        self._folder = folder
        self._listing = listing
        self._waiting: list[tuple[str, bytes]] = []
        self._files = self._bytes = self._bytes_written = 0

    def write(self, name: str, data: bytes) -> FileInfo:
        info = FileInfo(name, len(data), checksum_of(data))
        self._listing.write(json.dumps(vars(info), separators=(",", ":")).encode() + b"\n")
        self._waiting.append((storage.join(self._folder, name), data))
        self._files, self._bytes = self._files + 1, self._bytes + len(data)
        if (
            len(self._waiting) >= _LOOSE_FILES_AT_ONCE
            or self._bytes - self._bytes_written >= _LOOSE_BYTES_AT_ONCE
        ):
            self._write_waiting()
        return info

    def finish(self) -> None:
        self._write_waiting()
        if self._files:
            storage.sync_file_system(self._folder)

    def added_to(self, shard: ShardInfo) -> ShardInfo:
        """The shard with these files, once they are finished."""
        listing = self._listing.info()
        loose = LooseInfo(listing.file, self._files, self._bytes)
        return dataclasses.replace(shard, companions=[*shard.companions, listing], loose=loose)

    def _write_waiting(self) -> None:
        storage.for_each(lambda file: storage.write(*file), self._waiting, at=self._folder)
        self._waiting, self._bytes_written = [], self._bytes


@dataclass(frozen=True)
class Staging:
    """A folder on the output's file system. Names are those that the files will have in the output."""

    folder: str
    file_bytes: int = 0
    """About the size of the largest file to come."""

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[StagedFile]:
        with storage.publish(storage.join(self.folder, name), durable=True, size=self.file_bytes) as stream:
            yield StagedFile(name, stream)

    @contextlib.contextmanager
    def create_loose(self, stem: str) -> Iterator[LooseFiles]:
        """They become durable together, where an fsync for each would take milliseconds an image."""
        with self.create(f"index/{stem}.files.jsonl") as listing:
            yield (files := LooseFiles(self.folder, listing))
            files.finish()

    def write(self, name: str, data: bytes) -> FileInfo:
        with self.create(name) as file:
            file.write(data)
        return file.info()
