"""Files, local or behind a URL, for the job and the readers alike.

Local paths go straight to the operating system, because the job makes millions of calls. A request to an
object store is retried while the trouble may pass, and then raises StoreError.
"""

from __future__ import annotations

import contextlib
import fnmatch
import glob as local_glob
import io
import os
import shutil
import stat as modes
import uuid
from collections.abc import Iterator, Sequence
from typing import IO

from beam_pipelines.storage.concurrency import concurrently, for_each
from beam_pipelines.storage.copies import local_copy, machine_path
from beam_pipelines.storage.failures import StoreError, StoreSetupError
from beam_pipelines.storage.hints import EagerFile, read_soon
from beam_pipelines.storage.paths import Range, Stat, absolute, basename, is_local, join, parent
from beam_pipelines.storage.settings import adopt_endpoints, beam_settings, endpoints, without_credentials
from beam_pipelines.storage.stores import read_remote_ranges, store_of

__all__ = [
    "Range",
    "Stat",
    "StoreError",
    "StoreSetupError",
    "absolute",
    "adopt_endpoints",
    "basename",
    "beam_settings",
    "concurrently",
    "endpoints",
    "exists",
    "for_each",
    "glob",
    "is_dir",
    "is_local",
    "iter_dir",
    "join",
    "list_dir",
    "local_copy",
    "machine_path",
    "move",
    "open_read",
    "parent",
    "publish",
    "read",
    "read_range",
    "read_ranges",
    "read_soon",
    "remove",
    "remove_if_empty",
    "remove_partial_files",
    "remove_tree",
    "stat",
    "without_credentials",
    "write",
]

PARTIAL_SUFFIX = ".partial"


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


def glob(pattern: str) -> list[str]:
    if is_local(pattern):
        return sorted(local_glob.glob(pattern, recursive=True))
    scheme, _, bucket, *parts = pattern.split("/")
    return sorted(set(_matches(f"{scheme}//{bucket}", parts)))


def open_read(path: str) -> IO[bytes]:
    """A seekable, buffered stream, for reading long stretches."""
    return open(path, "rb") if is_local(path) else store_of(path).open_read(path)


def read(path: str) -> bytes:
    if not is_local(path):
        return store_of(path).read(path)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_range(path: str, offset: int, size: int) -> bytes:
    """Exactly the bytes asked for, or fewer where the file ends."""
    return read_ranges([Range(path, offset, size)])[0]


def read_ranges(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    """`read_range` for each range, all local or all remote. Ranges in storage order are the cheapest."""
    if ranges and not is_local(ranges[0][0]):
        return read_remote_ranges(ranges)
    parts = []
    opened, descriptor = None, -1
    try:
        for path, offset, size in ranges:
            if path != opened:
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


@contextlib.contextmanager
def publish(path: str, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """A stream whose bytes appear at `path` all at once, or never. `durable` also survives a power cut."""
    if not is_local(path):
        with store_of(path).publish(path) as stream:
            yield stream
        return
    os.makedirs(parent(path), exist_ok=True)
    partial = join(parent(path), f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with io.BufferedWriter(EagerFile(partial) if durable else io.FileIO(partial, "wb"), 1 << 20) as file:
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
        for path in glob(join(local_glob.escape(folder), "**", f".*{PARTIAL_SUFFIX}")):
            remove(path)
    else:
        store_of(folder).remove_partial_files(folder)


def _matches(path: str, parts: list[str]) -> Iterator[str]:
    """What `parts` of a glob match below a remote path. As locally, wildcards pass over hidden names."""
    if not any(map(local_glob.has_magic, parts)):
        if exists(path := join(path, *parts)):
            yield path
        return
    part, *rest = parts
    if not local_glob.has_magic(part):
        yield from _matches(join(path, part), rest)
        return
    if part == "**" and rest:
        yield from _matches(path, rest)
    for found in iter_dir(path):
        if fnmatch.fnmatchcase(found.name, part) and (part[0] == "." or found.name[0] != "."):
            if not rest:
                yield join(path, found.name)
            if found.is_dir and (below := parts if part == "**" else rest):
                yield from _matches(join(path, found.name), below)


def _local_stat(name: str, result: os.stat_result) -> Stat:
    return Stat(name, modes.S_ISDIR(result.st_mode), result.st_size, str(result.st_mtime_ns))
