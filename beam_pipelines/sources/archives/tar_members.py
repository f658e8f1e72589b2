"""Walking the headers of a tar file.

`tarfile.TarFile` keeps every header that it has seen, and takes a damaged one for the end of the archive.
"""

from __future__ import annotations

import functools
import re
import tarfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from beam_pipelines import storage
from beam_pipelines.sources.streams import (
    CutShortError,
    check_expansion,
    noticing_damage,
    open_unpacked,
    read_exactly,
    refusing_damage,
)
from beam_pipelines.sources.trees import folder_rules, sidecars
from beam_pipelines.storage.tree import visible_path
from transforms.headers import sniff

_BLOCK = tarfile.BLOCKSIZE
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE)
_MOST_EXTENSION_BYTES = 1 << 20


class TarMember(NamedTuple):
    path: str
    offset: int
    """In the unpacked stream."""
    size: int
    is_image: bool
    head: bytes = b""
    """All the content of a file that may be a sidecar, and nothing of the others."""
    fault: str | None = None


class Gap(NamedTuple):
    """A stretch whose members are lost, names and all."""

    offset: int
    reason: str


def list_members(path: str) -> list[TarMember | Gap]:
    """All that `walk` gives. The last list is kept, for the scan that follows a search for annotations."""
    return _list_members(path, storage.stat(path))


@functools.lru_cache(maxsize=1)
def _list_members(path: str, _state: storage.Stat) -> list[TarMember | Gap]:
    return list(walk(path))


def walk(path: str) -> Iterator[TarMember | Gap]:
    """The files and links that a folder would show, and the damage between them.

    Damage to the compression raises UsageError, since it may have garbled any of the members before it.
    """
    offset, stored = 0, storage.stat(path).size
    extended: dict[bytes, bytes] = {}
    is_lost = has_ended = False
    with open_unpacked(path) as stream, refusing_damage(path, "a compressed tar file"):
        try:
            with noticing_damage():
                while block := stream.read(_BLOCK):
                    info, start = _header(block), offset + _BLOCK
                    has_ended = not block.strip(b"\0")
                    check_expansion(path, stored, start)
                    if info is None:
                        if not has_ended and not is_lost:
                            yield Gap(
                                offset, "the archive is damaged from this byte to the next sound member"
                            )
                            is_lost, extended = True, {}
                        offset = start
                        continue
                    if info.type in _EXTENSIONS:
                        extended |= _extension(info, read_exactly(stream, info.size))
                    else:
                        _extend(info, extended)
                        is_lost, extended = False, {}
                        check_expansion(path, stored, start + info.size)
                        yield from _member(stream, info, start)
                    offset = start + info.size + -info.size % _BLOCK
                    stream.seek(offset)
            if not has_ended and not is_lost:
                raise CutShortError("it is cut short")
        except CutShortError as error:
            yield Gap(offset, f"the archive cannot be read from this byte on: {error}")


def _header(block: bytes) -> tarfile.TarInfo | None:
    try:
        info = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None
    if info.isdir() or info.islnk() or info.issym():
        info.size = 0
    return None if info.size < 0 or (info.type in _EXTENSIONS and info.size > _MOST_EXTENSION_BYTES) else info


def _extension(info: tarfile.TarInfo, data: bytes) -> dict[bytes, bytes]:
    """What a GNU or pax header says about the next member."""
    if info.type == tarfile.GNUTYPE_LONGNAME:
        return {b"path": data.rstrip(b"\0")}
    return dict(re.findall(rb"(?m)^\d+ (path|size)=(.*)$", data)) if info.type == tarfile.XHDTYPE else {}


def _extend(info: tarfile.TarInfo, extended: dict[bytes, bytes]) -> None:
    if b"path" in extended:
        info.name = extended[b"path"].decode("utf-8", "surrogateescape")
    if extended.get(b"size", b"").isdigit():
        info.size = int(extended[b"size"][:20])


def _member(stream: IO[bytes], info: tarfile.TarInfo, start: int) -> Iterator[TarMember]:
    path = visible_path(info.name)
    if not path or info.isdir():
        return
    named = folder_rules.names_an_image(path)
    if not info.isreg() or info.issparse():
        fault = "the member is a link or a special file (tar -h stores the content)"
        yield TarMember(path, start, 0, bool(named), fault=fault)
        return
    is_sidecar = path.endswith(sidecars.ENDINGS) and info.size <= sidecars.MOST_BYTES
    try:
        head = read_exactly(stream, info.size if is_sidecar else min(info.size, _BLOCK))
    except CutShortError as error:
        yield TarMember(path, start, 0, bool(named), fault=f"the archive is damaged here: {error}")
        raise
    is_image = bool(sniff(head)) if named is None else named
    yield TarMember(path, start, info.size, is_image, head if is_sidecar else b"")
