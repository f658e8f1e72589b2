"""Which store a URL belongs to. A new store is one module and one table entry."""

from __future__ import annotations

import errno
import importlib
import os
import threading

from beam_pipelines.storage.base import Store
from beam_pipelines.storage.failures import StoreSetupError
from beam_pipelines.storage.settings import Access, access_to

_STORES = {
    "gs": ("storage.gcs", "GoogleStore", "gcp"),
    "s3": ("storage.s3", "S3Store", "aws"),
    "archive": ("sources.archives.store", "ArchiveStore", ""),
}
"""The module, class and extra of each scheme. Any other scheme goes to fsspec."""


def store_of(url: str) -> Store:
    access = access_to(url)
    with _lock:
        if access not in _connected:
            _connected[access] = _connect(access)
        return _connected[access]


def _connect(access: Access) -> Store:
    scheme = access.scheme
    if scheme not in _STORES:
        from beam_pipelines.storage.other import FsspecStore

        return FsspecStore(scheme)
    module, name, extra = _STORES[scheme]
    try:
        kind = getattr(importlib.import_module(f"beam_pipelines.{module}"), name)
    except ImportError:
        remedy = f'pip install "beam-pipelines[{extra}]"'
        raise StoreSetupError(errno.ENOSYS, f"{scheme}:// paths need an extra: {remedy}") from None
    return kind(access)


def _forget_connections() -> None:
    """A forked process that shared its parent's sockets would read its answers."""
    global _lock
    _lock = threading.Lock()
    _connected.clear()


_lock = threading.Lock()
_connected: dict[Access, Store] = {}
os.register_at_fork(after_in_child=_forget_connections)
