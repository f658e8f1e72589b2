"""Objects as file-like streams, in bounded memory."""

from __future__ import annotations

import errno
import io
from collections.abc import Callable
from typing import Any, Protocol

from beam_pipelines.storage.failures import StoreError

PART_BYTES = 16 << 20
"""Google wants a multiple of 256 KiB, and S3 at least 5 MiB."""
_MOST_PARTS = 5000
"""Half of what S3 allows, since the size of a file is an estimate."""

_FIRST_BLOCK_BYTES = 256 << 10
_BLOCK_BYTES = 16 << 20
_CACHE_BYTES = 40 << 20


class Upload(Protocol):
    """An object being sent in parts. Nothing of it shows before `finish`."""

    def add(self, part: bytes) -> None: ...

    def finish(self) -> None: ...

    def abort(self) -> None: ...


class Reader(io.RawIOBase):
    """Reads ahead further the longer reading stays sequential, and keeps the latest blocks for who seeks."""

    def __init__(self, url: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.name = url
        self._size = size
        self._fetch = fetch
        self._position = 0
        self._blocks: dict[int, bytes] = {}
        """By offset, the least recently used first."""
        self._failure: StoreError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        try:
            start, block = self._block(len(buffer))
        except StoreError as error:
            self._failure = error
            raise
        part = memoryview(block)[self._position - start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        """Raises a failure again, because libraries such as zipfile take any OSError for a damaged file."""
        self._blocks.clear()
        super().close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure from None

    def _block(self, wanted: int) -> tuple[int, bytes]:
        position, size = self._position, max(wanted, _FIRST_BLOCK_BYTES)
        for start, block in reversed(self._blocks.items()):
            if 0 <= position - start < len(block):
                self._blocks[start] = self._blocks.pop(start)
                return start, block
            if 0 <= position - start < len(block) + _FIRST_BLOCK_BYTES:
                size = max(size, 4 * len(block))
        size = min(size, _BLOCK_BYTES, self._size - position)
        while sum(map(len, self._blocks.values())) + size > _CACHE_BYTES:
            del self._blocks[next(iter(self._blocks))]
        if len(block := self._fetch(position, size)) < size:
            raise StoreError(errno.ESTALE, f"{self.name} changed while it was read.")
        self._blocks[position] = block
        return position, block


class Writer(io.BufferedIOBase):
    """Sends a small object in one request, and a large one part by part. Only `commit` publishes it.

    The parts have one size, as Cloudflare R2 demands, chosen from the `size` that the object should have.
    """

    def __init__(self, put: Callable[[bytes], None], begin: Callable[[], Upload], size: int) -> None:
        self._put = put
        self._begin = begin
        self._upload: Upload | None = None
        self._buffer = bytearray()
        self._part_bytes = PART_BYTES * (1 + size // (PART_BYTES * _MOST_PARTS))
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        count = view.nbytes
        rest = view.cast("B") if count and view.c_contiguous else memoryview(view.tobytes())
        while len(rest) > (room := self._part_bytes - len(self._buffer)):
            self._buffer += rest[:room]
            rest = rest[room:]
            self._upload = self._upload or self._begin()
            self._upload.add(self._take())
        self._buffer += rest
        self._size += count
        return count

    def commit(self) -> None:
        if self._upload is None:
            self._put(self._take())
        else:
            self._upload.add(self._take())
            self._upload.finish()

    def discard(self) -> None:
        if self._upload is not None:
            self._upload.abort()

    def _take(self) -> bytes:
        part, self._buffer = bytes(self._buffer), bytearray()
        return part
