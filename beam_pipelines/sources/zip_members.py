"""The directory of a zip file, and reading one member by it."""

from __future__ import annotations

import struct
import zipfile
from typing import IO, NamedTuple

from beam_pipelines import storage
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES
from beam_pipelines.sources.streams import BrokenStreamError, noticing_damage, read_exactly, refusing_damage
from beam_pipelines.sources.trees import folder_rules
from beam_pipelines.storage.tree import visible_path

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1
_UTF8 = 1 << 11


class ZipMember(NamedTuple):
    path: str
    info: zipfile.ZipInfo

    @property
    def size(self) -> int:
        return self.info.file_size

    @property
    def fault(self) -> str | None:
        return why_unreadable(self.info) or folder_rules.size_fault(self.size)


def list_members(path: str, encoding: str | None = None) -> list[ZipMember]:
    """The files that a folder would show, in storage order. Raises UsageError."""
    with storage.open_read(path) as file, refusing_damage(path, "a zip file"):
        infos = sorted(list_zip(file), key=lambda info: info.header_offset)
    return [ZipMember(name, info) for info in infos if (name := visible_path(_name(info, encoding)))]


def unicode_name(info: zipfile.ZipInfo) -> str | None:
    """None if the name is in some code page. Many programs write UTF-8, and do not say so."""
    if info.flag_bits & _UTF8 or info.filename.isascii() or info.filename != info.orig_filename:
        return info.filename
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return None


def _name(info: zipfile.ZipInfo, encoding: str | None) -> str:
    """Some Windows programs write backslashes."""
    name = unicode_name(info) or info.filename.encode("cp437").decode(encoding or "cp437", "surrogateescape")
    return name.replace("\\", "/")


def list_zip(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    """The files of a zip. Raises BrokenStreamError."""
    try:
        with zipfile.ZipFile(file) as archive:
            return [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise BrokenStreamError("its directory, which stands at the end, is missing or damaged") from None


def seek_member(file: IO[bytes], info: zipfile.ZipInfo) -> int:
    """Goes to a member's stored bytes, and returns their offset. Raises BrokenStreamError."""
    file.seek(info.header_offset)
    magic, name_size, extra_size = _LOCAL_HEADER.unpack(read_exactly(file, _LOCAL_HEADER.size))
    if magic != b"PK\x03\x04":
        raise BrokenStreamError("the member's header is missing")
    return file.seek(name_size + extra_size, 1)


def why_unreadable(info: zipfile.ZipInfo) -> str | None:
    if info.header_offset < 0:
        return "the directory entry of the member is damaged"
    if info.flag_bits & _ENCRYPTED:
        return "the member is encrypted"
    # Python puts no bound on what the other methods unpack at once.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return f"the member is compressed by method {info.compress_type}, not by deflate"
    return None


def read_member(file: IO[bytes], info: zipfile.ZipInfo, size: int) -> tuple[int, bytes]:
    """Where a member starts, and its first bytes. Reading all of them checks its checksum."""
    start = seek_member(file, info)
    with noticing_damage():
        return start, zipfile.ZipExtFile(file, "r", info).read(min(size, MAX_SAMPLE_BYTES) + 1)  # type: ignore
