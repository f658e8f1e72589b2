"""Opening a database for reading, without a lock file and without writing anything."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Iterator

import lmdb

from beam_pipelines import storage
from beam_pipelines.errors import UsageError

# The library refuses to open a file twice in one process, and a runner's workers may be threads.
_lock = threading.Lock()
_environments: dict[str, lmdb.Environment] = {}
_users: Counter[str] = Counter()


@contextlib.contextmanager
def transaction(path: str) -> Iterator[lmdb.Transaction]:
    """A view of the data file at `path`. Keep it short: pages read count as memory until it ends."""
    path = os.path.realpath(storage.local_copy(path))
    with _lock:
        if not _users[path]:
            _environments[path] = _open(path)
        _users[path] += 1
    try:
        with _environments[path].begin() as view:
            yield view
    finally:
        with _lock:
            _users[path] -= 1
            if not _users[path]:
                _environments.pop(path).close()


def _open(path: str) -> lmdb.Environment:
    size = storage.stat(path).size
    try:
        # Writers ask for maps of a terabyte or more, which not every machine grants.
        environment = lmdb.open(path, subdir=False, readonly=True, lock=False, map_size=size)
    except lmdb.Error as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise UsageError(
            f"{path} cannot be opened as LMDB ({cause}). Check --input, or copy it again."
        ) from None
    needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    if size < needed:  # Touching a mapped page past the end would kill the process.
        environment.close()
        raise UsageError(f"{path} is cut short: it has {size} of {needed} bytes. Copy or download it again.")
    return environment
