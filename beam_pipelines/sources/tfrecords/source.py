"""TFRecord files of any writer. A partition is a range of bytes, or all of a compressed file."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.column import ObjectNames
from beam_pipelines.format.example import parse_example
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry, NoImagesError, Source
from beam_pipelines.sources.fields import left_out
from beam_pipelines.sources.labels import as_text
from beam_pipelines.sources.splits import is_split
from beam_pipelines.sources.tfrecords.dataset import dataset_holding
from beam_pipelines.sources.tfrecords.framing import RecordFile
from beam_pipelines.sources.tfrecords.images import Features, first
from beam_pipelines.sources.tfrecords.objects import Objects, find_label_map, read_label_map
from beam_pipelines.sources.tfrecords.roles import Roles, find_roles, is_header
from transforms.sample import Origin, Sample

PARTITION_BYTES = 32 << 20
_PROBED_RECORDS = 16
_PROBED_BYTES = 1 << 20


class Partition(NamedTuple):
    file: int
    start: int


class ExampleSource(Source):
    """Files whose features have the same roles."""

    heeded_flags: Sequence[str] = (
        *("image_feature", "label_feature", "key_feature"),
        *("axes", "image_shape", "pixel_range", "stored_labels", "box_feature", "mask_feature"),
    )
    listings: Sequence[str] = ()

    def __init__(self, members: Sequence[RecordFile], roles: Roles) -> None:
        self.members = members
        self.roles = roles
        # Files that the records name can change too, and only a scan sees that.
        self.files = [] if roles.paths else [member.path for member in members]
        self.seekable = not any(member.is_gzip for member in members)
        self.has_splits = roles.split is not None
        self.keys_are_names = bool(roles.key or roles.paths)
        self.notices = roles.notices
        self.schema = [*roles.stored, *roles.masks]
        self.unused = left_out("TFRecord feature of files, objects or large values", roles.fields.unused)

    def partitions(self) -> Iterator[Partition]:
        for number, member in enumerate(self.members):
            for start in [0] if member.is_gzip else range(0, member.size, PARTITION_BYTES):
                yield Partition(number, start)

    def scan(self, partition: Partition) -> Iterator[Entry]:
        stretches = self.members[partition.file].walk(partition.start, partition.start + PARTITION_BYTES)
        for offset, size, payload, fault in stretches:
            entry = self.place(partition.file, Entry(f"@{offset}", offset=offset, size=size, fault=fault))
            if not fault:
                try:
                    features = parse_example(payload)
                    if is_header(features):
                        continue
                    entry = self.roles.describe(entry, features)
                except DamageError as error:
                    entry = entry._replace(fault=str(error))
            yield entry

    def files_read(self) -> Iterator[str]:
        yield from (*self.files, *self.listings, *(member.path for member in self.members))
        if paths := self.roles.paths:
            for stretch in (found for member in self.members for found in member.walk(0, member.size)):
                with contextlib.suppress(DamageError):
                    features = {} if stretch.fault else parse_example(stretch.payload)
                    yield paths.locate(as_text(first(features, self.roles.image.name, bytes) or b""))

    def place(self, file: int, entry: Entry) -> Entry:
        """`entry`, with what follows from its file and offset."""
        return entry

    def read(self, partition: Partition, entries: Sequence[Entry]) -> Iterator[Sample]:
        member = self.members[partition.file]
        can_point = not member.is_gzip and not self.roles.paths
        for entry, record in zip(entries, member.records(entries), strict=True):
            try:
                sample = self.roles.sample(entry.key, parse_example(tfrecord.unframe(record)))
            except DamageError as error:
                sample = Sample(entry.key).rejected(str(error))
            if can_point and sample.data and (at := _find(sample.data, record)) >= 0:
                sample.origin = Origin(member.path, entry.offset + at, sample.data)
            yield sample


class TFRecordSource(ExampleSource):
    """One file, plain or gzip. Class names come from a `labels.txt`, or our manifest, beside it."""

    def __init__(self, path: str, options: SourceOptions) -> None:
        member, ours = RecordFile.at(path), dataset_holding(path)
        records = first_records(member)
        known = (ours.embedding_dtype, ours.schema) if ours else (None, ())
        super().__init__([member], find_roles(path, records, options, *known))
        if ours and self.roles.stored:
            self.object_names = ours.object_names
        elif self.roles.objects and (label_map := find_label_map(path)):
            self._take_label_map(label_map, self.roles.objects, records)
        if options.label_feature is not None and options.label_feature not in ("label", "image/class/label"):
            return
        if ours:
            self.class_names, self.attribute_names = ours.class_names, ours.attribute_names
            self.notices = [*self.notices, *ours.notices]
        elif first(records[0], self.roles.label, int) is not None and (listing := _labels_file(path)):
            self.class_names = read_labels_txt(listing)
            self._use(listing)

    def _take_label_map(self, path: str, objects: Objects, records: Sequence[Features]) -> None:
        try:
            names, ids = read_label_map(path)
            if not objects.agree_with(ids, records):
                raise UsageError(f"{path} does not have the ids and names that the records have.")
        except storage.StoreError:
            raise
        except UsageError as error:
            self.notices = [*self.notices, f"Left aside: {error}"]
            return
        self.roles = dataclasses.replace(self.roles, objects=dataclasses.replace(objects, ids=ids))
        self.object_names = ObjectNames(names)
        self._use(path)

    def _use(self, listing: str) -> None:
        self.listings = [*self.listings, listing]
        self.files = [*self.files, listing] if self.files else []
        self.notices = [*self.notices, f"Class names are from {listing}."]


def first_records(member: RecordFile) -> list[Features]:
    """At least one Example from the start of a file. Raises UsageError."""
    records: list[Features] = []
    faults = []
    for stretch in itertools.islice(member.walk(0, member.size), _PROBED_RECORDS):
        if stretch.offset > _PROBED_BYTES and len(records) > 1:
            break
        faults.append(stretch.fault)
        with contextlib.suppress(DamageError):
            records += [] if stretch.fault else [parse_example(stretch.payload)]
    if records:
        return records
    if None in faults:
        raise NoImagesError(f"{member.path} is TFRecord, but not of tf.train.Example. Check --input.")
    raise UsageError(
        f"{member.path} holds no whole record: it is empty, cut short, damaged or not TFRecord "
        "(plain or gzip). Check --input, or copy it again."
    )


def read_labels_txt(path: str) -> list[str]:
    """A name a line, in id order, or TF-slim's `id:name`. The shards of a glob share one list."""
    return _read_labels_txt(path, storage.stat(path))


@functools.lru_cache(maxsize=1)
def _read_labels_txt(path: str, _state: storage.Stat) -> list[str]:
    lines = storage.read(path).decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n").split("\n")
    numbered = {int(found[1]): found[2] for line in lines if (found := re.fullmatch(r"(\d{1,7}):(.*)", line))}
    if len(numbered) < len(lines):
        return lines
    return [numbered.get(number, str(number)) for number in range(max(numbered) + 1)]


def _labels_file(path: str) -> str | None:
    folders = [storage.parent(path)]
    if is_split(storage.basename(folders[0])):
        folders.append(storage.parent(folders[0]))
    listings = (storage.join(folder, "labels.txt") for folder in folders)
    return next((found for found in listings if storage.exists(found) and storage.stat(found).size), None)


def _find(data: bytes, record: bytes) -> int:
    """`record.find(data)`, without its preparation of a long needle."""
    at = record.find(data[:32])
    return at if record.startswith(data, at) else record.find(data)
