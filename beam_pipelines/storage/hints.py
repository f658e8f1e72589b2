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
        _advise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
        os.close(descriptor)


class EagerFile(io.FileIO):
    """A new file whose bytes go to the disk as they are written, so that `fsync` has little to wait for."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "wb")
        self._sent = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        if _TAKES_HINTS and (waiting := self.tell() - self._sent) >= _WRITE_BACK_BYTES:
            # Linux starts writing the pages out, and keeps them because they are not yet clean.
            _advise(self.fileno(), self._sent, waiting, os.POSIX_FADV_DONTNEED)
            self._sent += waiting
        return count


def _advise(descriptor: int, offset: int, size: int, advice: int) -> None:
    with contextlib.suppress(OSError):  # Not every file system takes advice.
        os.posix_fadvise(descriptor, offset, size, advice)
