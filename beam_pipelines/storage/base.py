"""What a remote store does."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from typing import IO

from beam_pipelines.storage.paths import Stat


class Store(abc.ABC):
    """Each method does for a URL what its namesake in `storage` promises. Threads may share a store."""

    @abc.abstractmethod
    def stat(self, url: str) -> Stat: ...

    @abc.abstractmethod
    def is_dir(self, url: str) -> bool: ...

    @abc.abstractmethod
    def iter_dir(self, url: str) -> Iterator[Stat]: ...

    @abc.abstractmethod
    def open_read(self, url: str) -> IO[bytes]: ...

    @abc.abstractmethod
    def read(self, url: str) -> bytes: ...

    @abc.abstractmethod
    def read_range(self, url: str, offset: int, size: int) -> bytes:
        """`size` is not 0."""

    @abc.abstractmethod
    def publish(self, url: str, size: int) -> contextlib.AbstractContextManager[IO[bytes]]: ...

    @abc.abstractmethod
    def move(self, source: str, target: str) -> None: ...

    @abc.abstractmethod
    def remove(self, url: str) -> None: ...

    @abc.abstractmethod
    def remove_tree(self, url: str) -> None: ...

    def remove_partial_files(self, url: str) -> None:  # noqa: B027
        """Most stores keep nothing of an unfinished file."""
