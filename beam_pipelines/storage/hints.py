"""Hints that let a local disk work while the process computes. Only Linux takes them."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterable
from typing import Any

from beam_pipelines.storage.paths import is_local

_TAKES_HINTS = hasattr(os, "posix_fadvise")
_WRITE_BACK_BYTES = 8 << 20


def read_soon(paths: Iterable[str]) -> None:
    """Has the system fetch local files together, where each read would wait for the disk in turn."""
    for path in filter(is_local, paths) if _TAKES_HINTS else ():
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            continue  # The read will say what is wrong.
        _advise(descriptor, os.POSIX_FADV_WILLNEED)
        os.close(descriptor)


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
            _advise(self.fileno(), os.POSIX_FADV_DONTNEED)
            self._due = self.tell() + _WRITE_BACK_BYTES
        return count


def _advise(descriptor: int, advice: int) -> None:
    with contextlib.suppress(OSError):  # Not every file system takes advice.
        os.posix_fadvise(descriptor, 0, 0, advice)
