"""A tar file of images, plain or compressed, labelled by their folders or by WebDataset's `.cls` files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources import folder_rules
from beam_pipelines.sources.archives.contents import Contents, no_images
from beam_pipelines.sources.archives.tar_members import Gap, Member, walk
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.cifar import open_batch
from beam_pipelines.sources.combined import CombinedSource
from beam_pipelines.sources.pickled_arrays import Blob
from beam_pipelines.sources.streams import (
    BrokenStreamError,
    is_compressed,
    noticing_damage,
    open_unpacked,
    read_exactly,
)
from transforms.sample import Origin, Sample

_GLANCE_MEMBERS = 2000
_GLANCE_BYTES = 4 << 20
_CIFAR_BATCH = re.compile(r"(^|/)((data_batch_\d|test_batch)|cifar-100[^/]*/(train|test))(\.bin)?$")


def open_tar(path: str, options: SourceOptions) -> Source:
    """The source for a tar file, chosen from its first members."""
    first: list[Member | Gap] = []
    is_whole = True
    for found in walk(path):
        first.append(found)
        if isinstance(found, Member) and _CIFAR_BATCH.search(found.path):
            return _open_cifar(path, options)
        if len(first) >= _GLANCE_MEMBERS or found.offset > _GLANCE_BYTES:
            is_whole = False
            break
    if not any(isinstance(found, Member) for found in first) and first:
        raise UsageError(f"{path} cannot be read as a tar file: it has no sound member. Copy it again.")
    return TarSource(path, options, first, is_whole)


def _open_cifar(path: str, options: SourceOptions) -> Source:
    """All batches in a tar file, with the keys and splits that its unpacked folder would give."""
    blobs = {}
    for member in walk(path):
        if isinstance(member, Gap):
            raise UsageError(f"{path}, byte {member.offset}: {member.reason}. Download it again.")
        blobs[storage.basename(member.path)] = Blob(path, member.path, member.offset, member.size)
    batches = [name for name in sorted(blobs) if _CIFAR_BATCH.search(blobs[name].member)]
    return CombinedSource({name: open_batch(blobs[name], blobs.get, options) for name in batches})


class TarSource(Source):
    """One partition, because a tar file has no directory. The scan alone sees enough to tell its splits."""

    def __init__(self, path: str, options: SourceOptions, first: list[Member | Gap], is_whole: bool) -> None:
        self.path, self.exclude = path, options.exclude
        self.files = [path]
        self.seekable = not is_compressed(storage.read_range(path, 0, 8))
        found, classes, contents = self._sort_out(first)
        self.labels_are_folders = not classes
        if is_whole:
            if not any(isinstance(member, Member) and contents.admits(member.path) for member in found):
                raise no_images(path)
            self.has_splits, self.notices = contents.has_splits, contents.notices

    def partitions(self) -> list[int]:
        return [0]

    def scan(self, partition: int) -> Iterator[Entry]:
        found, classes, contents = self._sort_out(walk(self.path))
        for member in found:
            if isinstance(member, Gap):
                yield Entry(f"@{member.offset}", offset=member.offset, fault=member.reason)
            elif contents.admits(member.path):
                fault = member.fault or folder_rules.size_fault(member.size)
                entry = contents.entry(member.path, member.offset, member.size, fault)
                yield _with_class(entry, classes.get(_stem(member.path))) if classes else entry

    def read(self, partition: int, entries: Sequence[Entry]) -> Iterator[Sample]:
        with open_unpacked(self.path) as stream:
            for entry in entries:
                try:
                    with noticing_damage():
                        stream.seek(entry.offset)
                    data = read_exactly(stream, entry.size)
                except BrokenStreamError as error:
                    yield Sample(entry.key).rejected(f"the archive is damaged here: {error}")
                else:
                    origin = Origin(self.path, entry.offset, data) if self.seekable else None
                    yield Sample(entry.key, data, origin=origin)

    def _sort_out(
        self, walked: Iterable[Member | Gap]
    ) -> tuple[list[Member | Gap], dict[str, bytes], Contents]:
        """The images and gaps, the text of each `.cls` file by its stem, and the rules for the paths."""
        found: list[Member | Gap] = []
        classes = {}
        for member in walked:
            if isinstance(member, Gap):
                found.append(member)
            elif member.path.endswith(".cls"):
                classes[_stem(member.path)] = member.head.strip()
            elif _is_image(member):
                found.append(member._replace(head=b""))
        images = [member.path for member in found if isinstance(member, Member)]
        if not any(_stem(image) in classes for image in images):  # LaTeX has such files too.
            classes = {}
        return found, classes, Contents.of(self.path, images, self.exclude)


def _is_image(member: Member) -> bool:
    named = folder_rules.names_an_image(member.path)
    return folder_rules.starts_like_an_image(member.head) if named is None else named


def _stem(path: str) -> str:
    """What the files of one WebDataset sample share: all before the first dot of the name."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _with_class(entry: Entry, text: bytes | None) -> Entry:
    if text is not None and re.fullmatch(rb"-?\d{1,18}", text):
        return entry._replace(label=int(text))
    fault = None if text is None else "its .cls file does not hold a whole number"
    return entry._replace(label=None, fault=entry.fault or fault)
