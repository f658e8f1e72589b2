"""Files, local or behind an fsspec URL, for the job and the readers alike.

Paths are strings. Local ones go straight to the operating system, because the job makes millions of calls.
"""

from __future__ import annotations

import contextlib
import glob as local_glob
import os
import shutil
import stat as modes
import uuid
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

PARTIAL_SUFFIX = ".partial"


class Stat(NamedTuple):
    """A file or folder. `stamp` changes when a file is rewritten."""

    name: str
    is_dir: bool
    size: int
    stamp: str


class Range(NamedTuple):
    """`size` bytes of a file, from `offset`."""

    path: str
    offset: int
    size: int


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str | os.PathLike[str]) -> str:
    """The form of a user's path that means the same in every process."""
    path = os.fspath(path).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def join(folder: str, *names: str) -> str:
    return "/".join((folder.rstrip("/"), *names))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def basename(path: str) -> str:
    return path.rpartition("/")[2]


def stat(path: str) -> Stat:
    """Describes `path`, following links. Raises FileNotFoundError."""
    if is_local(path):
        return _local_stat(basename(path), os.stat(path))
    return _remote_stat(_filesystem(path).info(path))


def exists(path: str) -> bool:
    return os.path.exists(path) if is_local(path) else bool(_filesystem(path).exists(path))


def is_dir(path: str) -> bool:
    return os.path.isdir(path) if is_local(path) else bool(_filesystem(path).isdir(path))


def list_dir(folder: str) -> list[Stat]:
    """The entries of `folder` by name; none if it is absent. A broken link shows as an empty file."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        if not is_local(folder):
            return sorted(_remote_stat(info) for info in _filesystem(folder).ls(folder, detail=True))
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    found.append(_local_stat(entry.name, entry.stat()))
                except OSError:
                    if entry.is_symlink():
                        found.append(Stat(entry.name, False, 0, ""))
                    elif os.path.lexists(entry.path):
                        raise
    return sorted(found)


def glob(pattern: str) -> list[str]:
    if is_local(pattern):
        return sorted(local_glob.glob(pattern, recursive=True))
    scheme = pattern.partition("://")[0]
    return sorted(f"{scheme}://{path.lstrip('/')}" for path in _filesystem(pattern).glob(pattern))


def open_read(path: str) -> IO[bytes]:
    """A seekable, buffered stream, for reading long stretches."""
    return open(path, "rb") if is_local(path) else _filesystem(path).open(path, "rb")


def read(path: str) -> bytes:
    if not is_local(path):
        return _filesystem(path).cat_file(path)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_range(path: str, offset: int, size: int) -> bytes:
    """Exactly the bytes asked for, or fewer where the file ends."""
    return read_ranges([Range(path, offset, size)])[0]


def read_ranges(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    """`read_range` for each range. Keep the ranges of one file together: it is opened once for them."""
    parts = []
    opened, descriptor = None, -1
    try:
        for path, offset, size in ranges:
            if path != opened:
                if not is_local(path):
                    parts.append(_filesystem(path).cat_file(path, offset, offset + size) if size else b"")
                    continue
                previous, descriptor, opened = descriptor, os.open(path, os.O_RDONLY), path
                if previous >= 0:
                    os.close(previous)
            part = os.pread(descriptor, size, offset)
            while len(part) < size and (more := os.pread(descriptor, size - len(part), offset + len(part))):
                part += more
            parts.append(part)
    finally:
        if descriptor >= 0:
            os.close(descriptor)
    return parts


def local_copy(path: str) -> str:
    """A local path with the content and the name of a file or folder. It is fetched once for each machine."""
    if is_local(path):
        return path
    import fcntl
    import hashlib
    import tempfile

    files = list(_files_below(path, stat(path)))
    cache = join(tempfile.gettempdir(), f"beam-pipelines-{os.getuid()}")
    os.makedirs(cache, mode=0o700, exist_ok=True)
    folder = join(cache, hashlib.sha256(repr(files).encode()).hexdigest()[:32])
    with open(f"{folder}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, _ in files:
            if not exists(target := join(folder, name[len(parent(path)) + 1 :])):
                with open_read(name) as source, publish(target) as copy:
                    shutil.copyfileobj(source, copy, 8 << 20)
    return join(folder, basename(path))


def _files_below(path: str, found: Stat) -> Iterator[tuple[str, Stat]]:
    if not found.is_dir:
        yield path, found
        return
    for entry in list_dir(path):
        yield from _files_below(join(path, entry.name), entry)


@contextlib.contextmanager
def publish(path: str, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """A stream whose bytes appear at `path` all at once, or never. `durable` also survives a power cut."""
    if not is_local(path):
        file = _filesystem(path).open(path, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            file.discard()
            raise
        file.commit()
        return
    os.makedirs(parent(path), exist_ok=True)
    partial = join(parent(path), f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with open(partial, "wb", buffering=1 << 20) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        remove(partial)
        raise


def write(path: str, data: bytes, *, durable: bool = False) -> None:
    with publish(path, durable=durable) as file:
        file.write(data)


def move(source: str, target: str) -> None:
    """Moves a file within one file system or store, replacing `target`."""
    if is_local(source):
        os.makedirs(parent(target), exist_ok=True)
        os.replace(source, target)
    else:
        _filesystem(source).mv(source, target)


def remove(path: str) -> None:
    """Removes a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        os.remove(path) if is_local(path) else _filesystem(path).rm_file(path)


def remove_tree(folder: str) -> None:
    """Removes a folder with all in it, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder) if is_local(folder) else _filesystem(folder).rm(folder, recursive=True)


def remove_if_empty(folder: str) -> None:
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def remove_partial_files(folder: str) -> None:
    """Removes what killed writers left unpublished anywhere below `folder`."""
    if is_local(folder):
        for path in glob(join(local_glob.escape(folder), "**", f".*{PARTIAL_SUFFIX}")):
            remove(path)


def _filesystem(url: str) -> Any:
    import fsspec

    # Other processes write to the folders that we list.
    return fsspec.filesystem(url.partition("://")[0], use_listings_cache=False)


def _local_stat(name: str, result: os.stat_result) -> Stat:
    return Stat(name, modes.S_ISDIR(result.st_mode), result.st_size, str(result.st_mtime_ns))


def _remote_stat(info: dict[str, Any]) -> Stat:
    stamp = next((info[name] for name in ("generation", "ETag", "mtime", "created") if name in info), "")
    return Stat(
        basename(info["name"].rstrip("/")), info["type"] == "directory", info["size"] or 0, str(stamp)
    )
