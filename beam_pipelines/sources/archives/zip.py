"""A zip file of images, labelled by their folders, their sidecars or StyleGAN's `dataset.json`."""

from __future__ import annotations

import functools
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import unknown_code_page
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.account import Account
from beam_pipelines.sources.archives.members import find_contents, no_images, top_of
from beam_pipelines.sources.base import Entry, TreeParts
from beam_pipelines.sources.streams import BrokenStreamError, check_expansion, refusing_damage
from beam_pipelines.sources.trees import folder_rules, sidecars
from beam_pipelines.sources.trees.contents import Contents, TreeSource
from beam_pipelines.sources.trees.stylegan_labels import DATASET_JSON, stylegan_labels
from beam_pipelines.sources.zip_members import (
    ZipMember,
    list_members,
    read_member,
    unicode_name,
)
from transforms.headers import sniff
from transforms.sample import Origin, Sample

_IMAGES_A_PARTITION = 1024


class DirectoryPart(NamedTuple):
    """It carries its part of the zip's directory, so that no reader has to load all of it."""

    images: Sequence[ZipMember]
    labels: Sequence[Any] | None
    """From `dataset.json`: a class or a list of numbers for each image."""
    sidecars: dict[str, ZipMember]
    others: Sequence[str]
    """Its share of the remaining files, for the account."""


class ZipSource(TreeSource):
    def __init__(self, path: str, options: SourceOptions) -> None:
        self.path = path
        self.files, self.encoding = [path], options.label_encoding
        images, others, folder, labels = self._list()
        if labels is None:
            self.adopt(
                find_contents(path, [image.path for image in images], others, options.exclude, self.encoding)
            )
        else:
            self.adopt(
                Contents(
                    top_of(path),
                    options.exclude,
                    folder,
                    folder,
                    archive=path,
                    parts=TreeParts(has_classes=False),
                )
            )
            self.declared = {"label": ["label"]}
        self.notices = list(self.contents.notices)
        wanted = [image for image in images if self.contents.admits(image.path)]
        if not wanted:
            raise no_images(path)
        readable = [image for image in wanted if not image.fault]
        if not readable:
            raise UsageError(f"{path}: {wanted[0].fault}, and no other can be read either. Unpack it first.")
        check_expansion(path, storage.stat(path).size, sum(image.size for image in readable))
        garbled = [image.info.filename for image in wanted if unicode_name(image.info) is None]
        if garbled and not self.encoding:
            names = "\n".join(garbled[:200]).encode("cp437")
            raise unknown_code_page(f"The names in {path} are not UTF-8.", names, also="cp437")

    def partitions(self) -> Iterator[DirectoryPart]:
        images, others, folder, labels = self._list()
        starts = range(0, len(images), _IMAGES_A_PARTITION)
        parts = [images[start : start + _IMAGES_A_PARTITION] for start in starts]
        paired = [
            {
                path: others[path]
                for image in part
                if others
                for path in sidecars.sidecars_of(image.path, others)
            }
            for part in parts
        ]
        rest = sorted(set(others).difference(*paired))
        for number, part in enumerate(parts):
            own = None if labels is None else [labels.get(image.path[len(folder) :]) for image in part]
            yield DirectoryPart(part, own, paired[number], rest[number :: len(parts)])

    def scan_counting(self, partition: DirectoryPart, account: Account) -> Iterator[Entry]:
        for path in partition.others:
            self.contents.leave(path, account)
        with storage.open_read(self.path) as file:
            read = functools.partial(_read_sidecar, file, partition.sidecars)
            for number, image in enumerate(partition.images):
                if (entry := self.contents.entry(image.path, account)) is None:
                    continue
                entry = entry._replace(offset=number, size=image.info.compress_size, fault=image.fault)
                if partition.sidecars and (paths := sidecars.sidecars_of(image.path, partition.sidecars)):
                    entry = self.contents.described(entry, paths, read, account)
                if partition.labels is not None:
                    entry = entry._replace(fields={"label": partition.labels[number]})
                yield entry

    def read(self, partition: DirectoryPart, entries: Sequence[Entry]) -> Iterator[Sample]:
        with storage.open_read(self.path) as file:
            for entry in entries:
                info = partition.images[entry.offset].info
                try:
                    start, data = read_member(file, info, info.file_size)
                except BrokenStreamError as error:
                    yield Sample(entry.key).rejected(f"the archive is damaged here: {error}")
                    continue
                is_verbatim = info.compress_type == zipfile.ZIP_STORED
                yield Sample(entry.key, data, origin=Origin(self.path, start, data) if is_verbatim else None)

    def _list(self) -> tuple[list[ZipMember], dict[str, ZipMember], str, dict[str, Any] | None]:
        """The images, the other files, and the folder and content of a `dataset.json` that labels them."""
        images, others = [], {}
        with storage.open_read(self.path) as file, refusing_damage(self.path, "a zip file"):
            for member in list_members(self.path, self.encoding):
                if _is_image(file, member):
                    images.append(member)
                else:
                    others[member.path] = member
            for table in others.values():
                folder = table.path.removesuffix(DATASET_JSON)
                if storage.basename(table.path) != DATASET_JSON or table.fault:
                    continue
                if all(image.path.startswith(folder) for image in images):
                    labels = stylegan_labels(self.path, read_member(file, table.info, table.size)[1])
                    if labels is not None:
                        del others[table.path]
                        return images, others, folder, labels
        return images, others, "", None


def _read_sidecar(file: IO[bytes], members: dict[str, ZipMember], path: str) -> bytes | None:
    member = members[path]
    if member.fault or member.size > sidecars.MOST_BYTES:
        return None
    try:
        return read_member(file, member.info, member.size)[1]
    except BrokenStreamError:
        return None


def _is_image(file: IO[bytes], member: ZipMember) -> bool:
    named = folder_rules.names_an_image(member.path)
    if named is not None or member.fault:
        return bool(named)
    try:
        return bool(sniff(read_member(file, member.info, 4096)[1]))
    except BrokenStreamError:
        return True  # It may have been one, so it is reported.
