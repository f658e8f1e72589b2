"""Finding the records of a TFRecord file that has no index and may be damaged."""

from __future__ import annotations

import gzip
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format import tfrecord
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry
from beam_pipelines.sources.spans import read_entries

_RUN_UP = 2 << 20
"""A walk starts so far before its range. If a payload there holds what look like records, it falls into step
with the true ones before any counts."""
_SEARCH_BYTES = 256 << 10
_HIGH_HALF = re.compile(rb"\0\0\0\0(?!\0\0\0\0)")
"""The upper half of a length, before its checksum."""
_GZIP_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error)


class Stretch(NamedTuple):
    """A record, or damaged bytes. In a compressed file, offsets count uncompressed bytes."""

    offset: int
    size: int
    payload: bytes = b""
    fault: str | None = None


@dataclass(frozen=True)
class RecordFile:
    path: str
    size: int
    is_gzip: bool

    @classmethod
    def at(cls, path: str) -> RecordFile:
        head = storage.read_range(path, 0, tfrecord.HEAD_SIZE)
        # A length can start with gzip's magic.
        return cls(path, storage.stat(path).size, head.startswith(b"\x1f\x8b") and not tfrecord.is_head(head))

    def walk(self, start: int, stop: int) -> Iterator[Stretch]:
        """The stretches that begin in a range of bytes. A compressed file is walked whole."""
        with storage.open_read(self.path) as file:
            if self.is_gzip:
                yield from self._walk_gzip(file)
                return
            offset = file.seek(max(start - _RUN_UP, 0))
            while offset < min(stop, self.size):
                stretch = self._next(file, offset)
                if offset >= start:
                    yield stretch
                offset += stretch.size

    def records(self, entries: Sequence[Entry]) -> Iterator[bytes]:
        """The framed record of each entry, unchecked. Entries must be in storage order."""
        if not self.is_gzip:
            yield from (record for _, record in read_entries(self.path, entries))
            return
        with storage.open_read(self.path) as file, gzip.GzipFile(fileobj=file) as stream:
            for number, entry in enumerate(entries):
                try:
                    stream.seek(entry.offset)
                    yield stream.read(entry.size)
                except _GZIP_DAMAGE:
                    yield from itertools.repeat(b"", len(entries) - number)
                    return

    def _next(self, file: IO[bytes], offset: int) -> Stretch:
        """The stretch at `offset`, where `file` stands. Leaves `file` at its end."""
        try:
            head = file.read(tfrecord.HEAD_SIZE)
            size = tfrecord.payload_size(head) + tfrecord.FRAME_SIZE
            if offset + size > self.size:
                raise DamageError("the file ends inside the record")
            if size > MAX_SAMPLE_BYTES:
                file.seek(offset + size)
                return Stretch(offset, size, fault=f"the record is over {MAX_SAMPLE_BYTES >> 20} MiB")
            return Stretch(offset, size, tfrecord.read_payload(file, head))
        except DamageError as error:
            # Even a sound length is not trusted here: bytes may be missing from the payload.
            end = file.seek(self._find_head(file, offset + 1))
            outlook = "reading goes on after them" if end < self.size else "nothing follows"
            name = storage.basename(self.path)
            fault = f"{name} is damaged: {error}; the records in bytes {offset} to {end} are lost, {outlook}"
            return Stretch(offset, end - offset, fault=fault)

    def _find_head(self, file: IO[bytes], start: int) -> int:
        """The first place from `start` where a length agrees with its checksum, or the end of the file."""
        for base in range(start, self.size, _SEARCH_BYTES):
            file.seek(base)
            block, at = file.read(_SEARCH_BYTES + tfrecord.HEAD_SIZE), 4
            while found := _HIGH_HALF.search(block, at):
                if tfrecord.is_head(block[found.start() - 4 : found.start() + 8]):
                    return base + found.start() - 4
                at = found.start() + 1
        return self.size

    def _walk_gzip(self, file: IO[bytes]) -> Iterator[Stretch]:
        offset = 0
        try:
            with gzip.open(file) as stream:
                while head := stream.read(tfrecord.HEAD_SIZE):
                    size = tfrecord.payload_size(head) + tfrecord.FRAME_SIZE
                    if size > MAX_SAMPLE_BYTES:
                        stream.seek(offset + size)
                        yield Stretch(offset, size, fault=f"the record is over {MAX_SAMPLE_BYTES >> 20} MiB")
                    else:
                        yield Stretch(offset, size, tfrecord.read_payload(stream, head))  # type: ignore[arg-type]
                    offset += size
        except (DamageError, *_GZIP_DAMAGE) as error:
            name = storage.basename(self.path)
            fault = (
                f"{name} is cut short or damaged ({error}); gzip cannot go on, so all later records are lost"
            )
            yield Stretch(offset, 0, fault=fault)
