"""An archive as a read-only store, so that label and annotation files inside it are read like any others.

`archive:///data/a.zip!/train/labels.csv` is the member `train/labels.csv` of `/data/a.zip`.
"""

from __future__ import annotations

import errno
import functools
import io
import os
import tempfile
import threading
import urllib.parse
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NoReturn

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources import zip_members
from beam_pipelines.sources.archives import tar_members
from beam_pipelines.sources.archives.members import SCHEME, top_of
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES
from beam_pipelines.sources.formats import FileStart, format_of
from beam_pipelines.sources.streams import is_compressed, open_unpacked, read_exactly, refusing_damage
from beam_pipelines.storage.base import Store


def member_url(path: str) -> str:
    """The path by which `storage` reads `a.zip/labels.csv`. One that leads into no archive is unchanged."""
    outer, least = path, 1 if storage.is_local(path) else 3
    while not storage.exists(outer) and outer.count("/") > least:
        outer = storage.parent(outer)
    if outer == path or path.startswith(SCHEME) or not storage.exists(outer) or storage.is_dir(outer):
        return path
    is_archive = format_of(FileStart.of(outer, storage.stat(outer).size)) in ("zip", "tar")
    return top_of(outer) + path[len(outer) :] if is_archive else path


def plain_path(path: str) -> str:
    """The reverse of `member_url`: a member of an archive as a user writes it."""
    if not path.startswith(SCHEME):
        return path
    archive, _, member = _parts(path)
    return archive + member


def _parts(url: str) -> tuple[str, str, str]:
    """The archive, the encoding of its names, and the member."""
    quoted, _, member = url.removeprefix(SCHEME).partition("!")
    archive, _, encoding = urllib.parse.unquote(quoted, errors="surrogateescape").partition("\0")
    return archive, encoding, member


class ArchiveStore(Store):
    def __init__(self, _access: object) -> None:
        self._lock = threading.Lock()

    def stat(self, url: str) -> storage.Stat:
        archive, path = self._find(url)
        folder, _, name = path.rpartition("/")
        if not path:
            return storage.Stat(storage.basename(url), True, 0, "")
        if name not in archive.folders.get(folder, ()):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        return archive.stat(path)

    def is_dir(self, url: str) -> bool:
        archive, path = self._find(url)
        return path in archive.folders

    def iter_dir(self, url: str) -> Iterator[storage.Stat]:
        archive, path = self._find(url)
        return (archive.stat(f"{path}/{name}".lstrip("/")) for name in archive.folders.get(path, ()))

    def open_read(self, url: str) -> IO[bytes]:
        return io.BytesIO(self.read(url))

    def read(self, url: str) -> bytes:
        if (size := self.stat(url).size) > MAX_SAMPLE_BYTES:
            raise UsageError(f"{url} is over {MAX_SAMPLE_BYTES >> 20} MiB. Unpack the archive first.")
        return self.read_range(url, 0, size)

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        if (found := self.stat(url)).is_dir:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
        archive, path = self._find(url)
        with refusing_damage(url, "a member of its archive"):
            return archive.read(path, min(offset + size, found.size))[offset : offset + size]

    def publish(self, *urls: object, **_: object) -> NoReturn:
        raise UsageError(f"{urls[0]} is inside an archive, and cannot be written.")

    move = remove = remove_tree = publish

    def _find(self, url: str) -> tuple[_Archive, str]:
        path, encoding, member = _parts(url)
        with self._lock:
            return _open(path, encoding, storage.stat(path), os.getpid()), os.path.normpath(
                f"/{member}"
            ).strip("/")


class _Archive:
    def __init__(self, path: str, encoding: str, state: storage.Stat) -> None:
        self.path, self._stamp = path, f"{state.size} {state.stamp}"
        head = storage.read_range(path, 0, 8)
        self._is_compressed = is_compressed(head)
        is_zip = format_of(FileStart.of(path, state.size)) == "zip"
        listed = zip_members.list_members(path, encoding) if is_zip else tar_members.list_members(path)
        self._members = {m.path: m for m in listed if not isinstance(m, tar_members.Gap)}
        self._copies: dict[str, tuple[IO[bytes], dict[str, int]]] = {}
        self._lock = threading.Lock()
        self.folders: dict[str, dict[str, None]] = defaultdict(dict, {"": {}})
        for name in self._members:
            while name:
                name, _, last = name.rpartition("/")
                self.folders[name][last] = None

    def stat(self, path: str) -> storage.Stat:
        is_dir = path in self.folders
        return storage.Stat(
            storage.basename(path), is_dir, 0 if is_dir else self._members[path].size, self._stamp
        )

    def read(self, path: str, size: int) -> bytes:
        """The first bytes of a member."""
        member = self._members[path]
        if member.fault:
            raise UsageError(f"{self.path}/{path} cannot be read: {member.fault}.")
        if isinstance(member, zip_members.ZipMember):
            with storage.open_read(self.path) as file:
                return zip_members.read_member(file, member.info, size)[1]
        if len(member.head) >= size:
            return member.head
        if not self._is_compressed:
            return storage.read_range(self.path, member.offset, size)
        with self._lock:
            if (ending := os.path.splitext(path)[1]) not in self._copies:
                self._copies[ending] = self._copy(ending)
        copy, offsets = self._copies[ending]
        return os.pread(copy.fileno(), size, offsets[path])

    def _copy(self, ending: str) -> tuple[IO[bytes], dict[str, int]]:
        """Unpacks all members of one kind in one pass, since each alone would cost a pass too."""
        copy, offsets = tempfile.TemporaryFile(), {}  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with open_unpacked(self.path) as stream:
            for member in tar_members.list_members(self.path):
                if isinstance(member, tar_members.TarMember) and os.path.splitext(member.path)[1] == ending:
                    offsets[member.path] = copy.tell()
                    stream.seek(member.offset)
                    copy.write(read_exactly(stream, min(member.size, MAX_SAMPLE_BYTES)))
        copy.flush()
        return copy, offsets


@functools.lru_cache(maxsize=4)
def _open(path: str, encoding: str, state: storage.Stat, _process: int) -> _Archive:
    return _Archive(path, encoding, state)
