"""What can be done to a file or folder. The job makes millions of calls, so local ones are direct."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import io
import os
import shutil
import stat as modes
import uuid
from collections.abc import Iterator
from typing import IO, Any

from beam_pipelines.storage.hints import EagerFile, opened
from beam_pipelines.storage.paths import Stat, basename, is_local, join, parent
from beam_pipelines.storage.stores import store_of

PARTIAL_SUFFIX = ".partial"
_BUFFER_BYTES = 256 << 10  # A larger write is not copied into the buffer.


def stat(path: str) -> Stat:
    """Describes `path`, following links. Raises FileNotFoundError."""
    if is_local(path):
        return _local_stat(basename(path), os.stat(path))
    return store_of(path).stat(path)


def exists(path: str) -> bool:
    if is_local(path):
        return os.path.exists(path)
    try:
        stat(path)
    except FileNotFoundError:
        return False
    return True


def lexists(path: str) -> bool:
    """Whether the name is taken, if only by a broken link."""
    return os.path.lexists(path) if is_local(path) else exists(path)


def is_dir(path: str) -> bool:
    return os.path.isdir(path) if is_local(path) else store_of(path).is_dir(path)


def iter_dir(folder: str) -> Iterator[Stat]:
    """`list_dir` in any order. A remote listing is fetched only as far as it is used."""
    return iter(list_dir(folder)) if is_local(folder) else store_of(folder).iter_dir(folder)


def list_dir(folder: str) -> list[Stat]:
    """The entries of `folder` by name; none if it is absent. A broken link shows as an empty file."""
    if not is_local(folder):
        return sorted(iter_dir(folder))
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                found.append(_local_stat(entry.name, entry.stat()))
            except OSError:
                if entry.is_symlink():
                    found.append(Stat(entry.name, False, 0, ""))
                elif os.path.lexists(entry.path):
                    raise
    return sorted(found)


def open_read(path: str) -> IO[bytes]:
    """A seekable, buffered stream, for reading long stretches."""
    return open(path, "rb") if is_local(path) else store_of(path).open_read(path)


def read(path: str) -> bytes:
    if not is_local(path):
        return store_of(path).read(path)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def name_or_stream(path: str) -> contextlib.AbstractContextManager[str | IO[bytes]]:
    """For a library that takes either, and with a name can map the file or follow its links."""
    return contextlib.nullcontext(path) if is_local(path) else open_read(path)


def load_array(path: str) -> Any:
    """The array of an NPY file, mapped where that can be done. Raises what `numpy.load` does."""
    import numpy as np

    with name_or_stream(path) as file:
        return np.load(file, mmap_mode="r" if isinstance(file, str) else None)


@contextlib.contextmanager
def publish(path: str, *, durable: bool = False, size: int = 0) -> Iterator[IO[bytes]]:
    """A stream whose bytes appear at `path` all at once, or never. `durable` also survives a power cut.

    A file that may pass 100 GB needs its `size`, to within a half, for a store to cut it into parts.
    """
    if not is_local(path):
        with store_of(path).publish(path, size) as stream:
            yield stream
        return
    make_dir(parent(path), durable=durable)
    partial = join(parent(path), f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with io.BufferedWriter(
            EagerFile(partial) if durable else io.FileIO(partial, "wb"), _BUFFER_BYTES
        ) as file:
            yield file
            if durable:
                file.flush()
                _sync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        remove(partial)
        raise
    if durable:
        sync_dir(parent(path))


def write(path: str, data: bytes, *, durable: bool = False) -> None:
    with publish(path, durable=durable) as file:
        file.write(data)


def make_dir(folder: str, *, durable: bool = False) -> None:
    """Makes a folder and those above it. A store has none but those that its objects' names imply."""
    if is_local(folder) and not os.path.isdir(folder):
        if durable:
            make_dir(parent(os.path.abspath(folder)), durable=True)
        os.makedirs(folder, exist_ok=True)
        if durable:
            sync_dir(parent(os.path.abspath(folder)))


def sync_dir(folder: str) -> None:
    """Makes the names in a folder survive a power cut, as far as its file system lets a folder be synced."""
    if is_local(folder):
        with contextlib.suppress(OSError), opened(folder) as descriptor:
            _sync(descriptor)


def sync_file_system(folder: str) -> None:
    """Makes all that was written or moved durable, where a sync for each file would take milliseconds."""
    if is_local(folder):
        import ctypes

        # Only Linux can sync one file system without waiting for all the others.
        syncfs = getattr(ctypes.CDLL(None), "syncfs", None)
        with opened(folder) as descriptor:
            if syncfs is None or syncfs(descriptor):
                os.sync()


def move(source: str, target: str) -> None:
    """Moves a file within one file system or store, replacing `target`."""
    if is_local(source):
        make_dir(parent(target))
        os.replace(source, target)
    else:
        store_of(source).move(source, target)


def remove(path: str) -> None:
    """Removes a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        os.remove(path) if is_local(path) else store_of(path).remove(path)


def remove_tree(folder: str) -> None:
    """Removes a folder with all in it, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder) if is_local(folder) else store_of(folder).remove_tree(folder)


def remove_if_empty(folder: str) -> None:
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def remove_partial_files(folder: str) -> None:
    """Removes what killed writers left unpublished anywhere below `folder`."""
    if is_local(folder):
        for path in glob.glob(join(glob.escape(folder), "**", f".*{PARTIAL_SUFFIX}"), recursive=True):
            remove(path)
    else:
        store_of(folder).remove_partial_files(folder)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, `fsync` leaves the bytes in the drive's cache.
        with contextlib.suppress(OSError):  # Network disks refuse it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _local_stat(name: str, result: os.stat_result) -> Stat:
    return Stat(name, modes.S_ISDIR(result.st_mode), result.st_size, str(result.st_mtime_ns))
