"""Local copies, for libraries that open only local paths."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence

from beam_pipelines.storage.concurrency import for_each
from beam_pipelines.storage.failures import StoreError
from beam_pipelines.storage.files import exists, list_dir, open_read, publish, remove_partial_files, stat
from beam_pipelines.storage.paths import Stat, basename, is_local, join, parent


def local_copy(path: str, beside: Sequence[str] = ()) -> str:
    """A local path with the content and the name of a file or folder, or with nothing if there is none.

    It is fetched once for each machine. So are those that exist of the paths `beside` it, in the same folder.
    """
    if is_local(path):
        return path
    files: dict[str, Stat] = {}
    for url in filter(exists, (path, *beside)):
        files.update(_files_below(url, stat(url)))
    folder = machine_path(repr(files))

    def fetch(url: str) -> None:
        if not os.path.exists(target := join(folder, url[len(parent(path)) + 1 :])):
            with open_read(url) as source, publish(target) as copy:
                shutil.copyfileobj(source, copy, 8 << 20)

    with open(f"{folder}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        remove_partial_files(folder)
        for_each(fetch, files, at=path)
    return join(folder, basename(path))


def machine_path(subject: str) -> str:
    """A private temporary path, on which this user's processes on one machine agree."""
    import hashlib
    import tempfile

    folder = join(tempfile.gettempdir(), f"beam-pipelines-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.getuid():  # Its owner could swap a teacher, which is code.
        raise StoreError(
            errno.EPERM, f"{folder} belongs to another user. Set TMPDIR to a folder of your own."
        )
    return join(folder, hashlib.sha256(os.fsencode(subject)).hexdigest()[:32])


def _files_below(path: str, found: Stat) -> Iterator[tuple[str, Stat]]:
    if not found.is_dir:
        yield path, found
        return
    for entry in list_dir(path):
        if entry.name not in (".", ".."):  # A key may have such parts, which would lead out of the copy.
            yield from _files_below(join(path, entry.name), entry)
