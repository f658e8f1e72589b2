"""What a remote store does, and which one a URL belongs to. A new store is one module and one table entry."""

from __future__ import annotations

import abc
import contextlib
import errno
import importlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import IO

from beam_pipelines.storage.concurrency import concurrently
from beam_pipelines.storage.failures import StoreSetupError
from beam_pipelines.storage.paths import Stat
from beam_pipelines.storage.settings import VARIABLES

_STORES = {"gs": ("gcs", "GoogleStore", "gcp"), "s3": ("s3", "S3Store", "aws")}
"""The module, class and extra of each scheme. Any other scheme goes to fsspec."""

_SPAN_BYTES = 8 << 20
_GAP_BYTES = 256 << 10
"""Reading through a smaller gap is cheaper than asking again."""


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
    def publish(self, url: str) -> contextlib.AbstractContextManager[IO[bytes]]: ...

    @abc.abstractmethod
    def move(self, source: str, target: str) -> None: ...

    @abc.abstractmethod
    def remove(self, url: str) -> None: ...

    @abc.abstractmethod
    def remove_tree(self, url: str) -> None: ...

    def remove_partial_files(self, url: str) -> None:  # noqa: B027
        """Most stores keep nothing of an unfinished file."""


def store_of(url: str) -> Store:
    scheme = url.partition("://")[0]
    key = (scheme, *map(os.environ.get, VARIABLES))
    with _lock:
        if key not in _connected:
            _connected[key] = _connect(scheme)
        return _connected[key]


def read_remote_ranges(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    """Concurrently, and with one request for ranges that follow each other closely."""
    spans: list[list[tuple[str, int, int]]] = []
    opened, start, end = "", 0, 0
    for url, offset, size in ranges:
        if url != opened or not end <= offset <= end + _GAP_BYTES or offset + size > start + _SPAN_BYTES:
            spans.append([])
            opened, start = url, offset
        spans[-1].append((url, offset, size))
        end = offset + size
    if len(spans) == 1:
        return _read_span(spans[0])
    return [part for parts in concurrently(_read_span, spans, at=opened) for part in parts]


def _read_span(span: list[tuple[str, int, int]]) -> list[bytes]:
    (url, start, _), (_, last, last_size) = span[0], span[-1]
    length = last + last_size - start
    data = store_of(url).read_range(url, start, length) if length else b""
    return [data[offset - start : offset - start + size] for _, offset, size in span]


def _connect(scheme: str) -> Store:
    if scheme not in _STORES:
        from beam_pipelines.storage.other import FsspecStore

        return FsspecStore(scheme)
    module, name, extra = _STORES[scheme]
    try:
        kind = getattr(importlib.import_module(f"beam_pipelines.storage.{module}"), name)
    except ImportError:
        remedy = f'pip install "beam-pipelines[{extra}]"'
        raise StoreSetupError(errno.ENOSYS, f"{scheme}:// paths need an extra: {remedy}") from None
    return kind()


def _forget_connections() -> None:
    """A forked process that shared its parent's sockets would read its answers."""
    global _lock
    _lock = threading.Lock()
    _connected.clear()


_lock = threading.Lock()
_connected: dict[tuple[str | None, ...], Store] = {}
os.register_at_fork(after_in_child=_forget_connections)
