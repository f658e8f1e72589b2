"""A zip file of images, labelled by their folders or by StyleGAN's `dataset.json`."""

from __future__ import annotations

import itertools
import struct
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources import folder_rules
from beam_pipelines.sources.archives.contents import Contents, no_images, visible_path
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, Source
from beam_pipelines.sources.labels import DATASET_JSON, stylegan_labels
from beam_pipelines.sources.streams import (
    BrokenStreamError,
    check_expansion,
    noticing_damage,
    read_exactly,
    refusing_damage,
)
from transforms.sample import Origin, Sample

_MEMBERS_A_PARTITION = 1024
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1


class Member(NamedTuple):
    path: str
    info: zipfile.ZipInfo
    label: Any = None
    """From `dataset.json`: a class or a list of numbers."""


class ZipSource(Source):
    """A partition carries its part of the zip's directory, so that no reader has to load all of it."""

    def __init__(self, path: str, options: SourceOptions) -> None:
        self.path = path
        self.files = [path]
        members, table = self._list()
        self.labels_are_folders = table is None
        if table is None:
            self.contents = Contents.of(path, [member.path for member in members], options.exclude)
        else:
            self.contents = Contents(table.path.removesuffix(DATASET_JSON), options.exclude)
        self.has_splits, self.notices = self.contents.has_splits, self.contents.notices
        wanted = [member.info for member in members if self.contents.admits(member.path)]
        if not wanted:
            raise no_images(path)
        readable = [info for info in wanted if not _fault(info)]
        if not readable:
            raise UsageError(
                f"{path}: {_fault(wanted[0])}, and no other can be read either. Unpack it first."
            )
        check_expansion(path, storage.stat(path).size, sum(info.file_size for info in readable))

    def partitions(self) -> Iterator[tuple[Member, ...]]:
        members = (member for member in self._list()[0] if self.contents.admits(member.path))
        while partition := tuple(itertools.islice(members, _MEMBERS_A_PARTITION)):
            yield partition

    def scan(self, partition: tuple[Member, ...]) -> Iterator[Entry]:
        for number, (path, info, label) in enumerate(partition):
            entry = self.contents.entry(path, number, info.compress_size, _fault(info))
            if not self.labels_are_folders:
                entry = entry._replace(label=label if isinstance(label, int | str) else None)
            yield entry

    def read(self, partition: tuple[Member, ...], entries: Sequence[Entry]) -> Iterator[Sample]:
        with storage.open_read(self.path) as file:
            for entry in entries:
                _, info, label = partition[entry.offset]
                try:
                    start, data = _read(file, info, info.file_size)
                except BrokenStreamError as error:
                    yield Sample(entry.key).rejected(f"the archive is damaged here: {error}")
                    continue
                is_verbatim = info.compress_type == zipfile.ZIP_STORED
                yield Sample(
                    entry.key,
                    data,
                    attributes=np.array(label, np.float32, ndmin=1)
                    if isinstance(label, list | float)
                    else None,
                    origin=Origin(self.path, start, data) if is_verbatim else None,
                )

    def _list(self) -> tuple[list[Member], Member | None]:
        """The images in storage order, and the `dataset.json` that labels them."""
        with storage.open_read(self.path) as file, refusing_damage(self.path, "a zip file"):
            infos = sorted(list_zip(file), key=lambda info: info.header_offset)
            # Some Windows programs write backslashes.
            paths = (visible_path(info.filename.replace("\\", "/")) for info in infos)
            members = [Member(path, info) for path, info in zip(paths, infos, strict=True) if path]
            images = [member for member in members if _is_image(file, member)]
            for table in members:
                folder, found, rest = table.path.rpartition(DATASET_JSON)
                if not found or rest or folder[-1:] not in ("", "/") or _fault(table.info):
                    continue
                if not all(image.path.startswith(folder) for image in images):
                    continue
                labels = stylegan_labels(self.path, _read(file, table.info, table.info.file_size)[1])
                if labels is not None:
                    return [m._replace(label=labels.get(m.path[len(folder) :])) for m in images], table
        return images, None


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


def _fault(info: zipfile.ZipInfo) -> str | None:
    return why_unreadable(info) or folder_rules.size_fault(info.file_size)


def _read(file: IO[bytes], info: zipfile.ZipInfo, size: int) -> tuple[int, bytes]:
    """Where a member starts, and its first bytes. Reading all of them checks its checksum."""
    start = seek_member(file, info)
    with noticing_damage():
        return start, zipfile.ZipExtFile(file, "r", info).read(min(size, MAX_SAMPLE_BYTES) + 1)  # type: ignore


def _is_image(file: IO[bytes], member: Member) -> bool:
    named = folder_rules.names_an_image(member.path)
    if named is not None or _fault(member.info):
        return bool(named)
    try:
        return folder_rules.starts_like_an_image(_read(file, member.info, 4096)[1])
    except BrokenStreamError:
        return True  # It may have been one, so it is reported.
