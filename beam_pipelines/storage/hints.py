"""Hints that let a local disk work while the process computes. Only Linux takes them."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from beam_pipelines.storage.paths import is_local

_TAKES_HINTS = hasattr(os, "posix_fadvise")
_PROBES = 4
_WRITE_BACK_BYTES = 8 << 20


def read_soon(ranges: Sequence[tuple[str, int, int]]) -> None:
    """Has the system fetch local ranges together, where each read would wait for the disk in turn."""
    if not (_TAKES_HINTS and ranges and is_local(ranges[0][0])):
        return
    if all(_is_cached(path, offset) for path, offset, _ in ranges[:: len(ranges) // _PROBES + 1]):
        return
    for path, of_file in itertools.groupby(ranges, key=lambda each: each[0]):
        # If this fails, the read will say what is wrong.
        with contextlib.suppress(OSError), opened(path) as descriptor:
            for _, offset, size in of_file:
                os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)


class EagerFile(io.FileIO):
    """A new file whose bytes go to the disk as they are written.

    So `fsync` has little to wait for, and a large output does not push the input out of the system's cache.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path, "wb")
        self._due = _WRITE_BACK_BYTES

    def write(self, data: Any) -> int:
        count = super().write(data)
        if _TAKES_HINTS and self.tell() >= self._due:
            # Linux starts writing the new pages out, and forgets those that it has written.
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._due = self.tell() + _WRITE_BACK_BYTES
        return count


def _is_cached(path: str, offset: int) -> bool:
    try:
        with opened(path) as descriptor:
            return bool(os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT))
    except (AttributeError, OSError):  # Also where Python or the file system cannot tell.
        return False


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
