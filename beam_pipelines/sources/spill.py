"""Temporary files for what is too big to travel inside a source."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import weakref
from typing import Any


class Spill:
    """A temporary file that lasts as long as the object that made it. Pickled copies only name it."""

    def __init__(self) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="beam-pipelines-")
        os.close(descriptor)
        self.size = 0
        self._hasher = hashlib.blake2b(digest_size=16)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "size": self.size}

    def append(self, data: bytes) -> None:
        with open(self.path, "ab") as file:
            file.write(data)
        self._hasher.update(data)
        self.size += len(data)

    def digest(self) -> str:
        """Stands for the content. Only the object that wrote it knows."""
        return self._hasher.hexdigest()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker has the object too.
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
