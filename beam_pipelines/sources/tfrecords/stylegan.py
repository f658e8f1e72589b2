"""StyleGAN's folder: a file for each resolution (or gansformer's shards of it), and labels by position."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.position_labels import DECLARED, labels_at, with_labels
from beam_pipelines.sources.arrays.stored import NpyRows
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.resolution import chosen_side
from beam_pipelines.sources.tfrecords.features import find_features
from beam_pipelines.sources.tfrecords.framing import RecordFile
from beam_pipelines.sources.tfrecords.source import ByteRange, ExampleSource, first_records

LEVEL_NAME = re.compile(r"(?P<stem>.+)-r(?P<level>\d\d)\.tfrecords(?:(?P<shard>\d+)of(?P<shards>\d+))?")


class StyleGanSource(ExampleSource):
    """Keys are image numbers. Records of one level are all of one size, so an offset tells the number."""

    heeded_flags = (*ExampleSource.heeded_flags, "resolution")
    labels: NpyRows | None = None

    def __init__(self, folder: str, options: SourceOptions) -> None:
        names = [found.name for found in storage.list_dir(folder) if not found.name.startswith(".")]
        members = [RecordFile.at(storage.join(folder, name)) for name in _level(folder, names, options)]
        super().__init__(members, find_features(members[0].path, first_records(members[0]), options))
        self.record_size = next(
            found.size for found in members[0].walk(0, members[0].size) if not found.fault
        )
        self.declared = DECLARED
        if listing := next((name for name in names if name.endswith(".labels")), None):
            self._take_labels(storage.join(folder, listing))

    def place(self, file: int, entry: Entry) -> Entry:
        number, rest = divmod(entry.offset, self.record_size)
        # Shards take the images in turns.
        return entry if rest else entry._replace(key=str(number * len(self.members) + file))

    def scan(self, partition: ByteRange) -> Iterator[Entry]:
        return with_labels(super().scan(partition), self.labels)

    def _take_labels(self, path: str) -> None:
        self.files, self.labels = [*self.files, path], labels_at(path)
        images = sum(member.size for member in self.members) // self.record_size
        if (rows := self.labels) and images != len(rows) and self.seekable:
            self.notices = [*self.notices, f"{path} has {len(rows)} rows, but there are {images} images."]


def _level(folder: str, names: Sequence[str], options: SourceOptions) -> list[str]:
    """The names of the files that hold the wanted resolution, in the order in which they took images."""
    found = [match for name in names if (match := LEVEL_NAME.fullmatch(name))]
    side = chosen_side(folder, sorted({2 ** int(match["level"]) for match in found}), options)
    found = [match for match in found if 2 ** int(match["level"]) == side]
    found.sort(key=lambda match: int(match["shard"] or 1))
    if [int(match["shard"] or 1) for match in found] != list(range(1, int(found[0]["shards"] or 1) + 1)):
        raise UsageError(
            f"{folder} does not hold one whole set of files for the resolution {side}: it has "
            f"{', '.join(match[0] for match in found[:8])}. Copy it again, or name the files."
        )
    return [match[0] for match in found]
