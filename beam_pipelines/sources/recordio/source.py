"""A `.rec` file as im2rec or insightface writes it."""

from __future__ import annotations

import bisect
import math
import os
import struct
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter, itemgetter

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.recordio import FRAME, HEADER, join
from beam_pipelines.meaning.classes import NOT_A_CLASS, are_classes, as_class
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.base import Entry, NoImagesError, Source
from beam_pipelines.sources.recordio import framing
from beam_pipelines.sources.recordio.framing import DAMAGED, Record
from beam_pipelines.sources.recordio.index import Index
from beam_pipelines.sources.spans import read_blocks
from transforms.headers import sniff
from transforms.sample import Origin, Sample

PARTITION_BYTES = 32 << 20
_PROBES = 8
_PROBE_BYTES = 128 << 10
_LENGTHS = struct.Struct("<II")
"""Of a record that is one chunk, and of its label vector."""
_END_OF_INDEX = (math.inf, "")


class RecordIOSource(Source):
    """Partitions are byte ranges. A record with a label vector and no payload is an index, not a sample."""

    heeded_flags = ("stored_labels",)
    reads_anywhere = True

    def __init__(self, path: str, options: SourceOptions) -> None:
        self.path = path
        self.size = storage.stat(path).size
        self.files = [path]
        self.notices: list[str] = []
        probed = self._probe()
        images = [record for record in probed if record[2] > 0]
        if not images:
            raise UsageError(
                f"{path} holds no RecordIO record with an image. Check --input, or copy it again."
            )

        self.has_classes = are_classes(np.array([[label] for *_, label, _ in images]), options.stored_labels)
        if not self.has_classes and options.stored_labels == "auto":
            self.notices.append(f"{path} has fractional labels: they are kept as attributes, not as classes.")
        entries = [Entry("", offset=offset, size=size) for offset, size, *_ in images[:32]]
        samples = list(self.read(0, entries))
        if not any(sample.data and sniff(sample.data) for sample in samples):
            raise NoImagesError(f"{path} is RecordIO, but its records are not encoded images. Check --input.")
        if self.has_classes and options.stored_labels == "auto" and _are_flags(samples):
            raise question(
                f"The label vectors of {path} hold only 0 and 1, so they may be multi-hot or one-hot.",
                [
                    choice("--stored_labels", "attributes", gives="the vectors are attributes"),
                    choice("--stored_labels", "classes", gives="the first number of each is the class"),
                ],
            )
        # Some packers give every record the id 0.
        self.has_ids = len({id for *_, id in images}) == len(images)
        self.index = self._find_index(images)
        tail = self._tail()
        self._compare_with_header0(probed, tail)
        if self.has_classes and any(
            size > 0 and abs(label) >= 2**24 for _, _, size, _, label, _ in probed + tail
        ):
            self.notices.append(
                f"{path} has labels of 16,777,216 or more. RecordIO stores them as float32, which cannot "
                "tell such neighbours apart, so classes may have merged. --label_file can give the true ones."
            )

    def partitions(self) -> range:
        return range(0, self.size, PARTITION_BYTES)

    def scan(self, partition: int) -> Iterator[Entry]:
        found = framing.records(self.path, partition, partition + PARTITION_BYTES, self.size)
        end = int(found["offset"][-1] + found["size"][-1]) if len(found) else -1
        lines = sorted(self.index.since(partition, end), key=itemgetter(0)) if self.index else []
        found = found.compress((found["payload"] != 0) | (found["vector"] == 0))
        entries, payloads, done = self._entries(found, dict(reversed(lines))), found["payload"], 0
        for at in np.flatnonzero(payloads == DAMAGED).tolist():
            yield from entries[done:at]
            yield from self._lost(entries[at], lines)
            done = at + 1
        yield from entries[done:]
        if self.index and end + -end % 4 >= self.size:
            fault = f"{storage.basename(self.path)} is cut short: it ends before this record"
            yield from (Entry(key, offset=offset, fault=fault) for offset, key in self.index.since(self.size))

    def _entries(self, found: np.ndarray, listed: dict[int, str]) -> list[Entry]:
        offsets, numbers, blank = found["offset"].tolist(), found["label"], repeat(None)
        keys = list(map(listed.get, offsets))
        if None in keys:
            own = map(str, found["id"].tolist()) if self.has_ids else map("@{}".format, offsets)
            keys = [its if key is None else key for key, its in zip(keys, own, strict=True)]
        classes = (
            {number: as_class(number) for number in np.unique(numbers).tolist()} if self.has_classes else {}
        )
        labels = list(map(classes.get, numbers.tolist()))
        columns = keys, labels, blank, offsets, found["size"].tolist(), repeat(""), blank, blank, blank
        entries = list(map(Entry._make, zip(*columns, strict=False)))
        for at in np.flatnonzero(found["payload"] == 0).tolist():
            entries[at] = entries[at]._replace(size=0, fault="the record is empty")
        for at in range(len(labels)) if self.has_classes and None in labels else ():
            if labels[at] is None and entries[at].fault is None:
                entries[at] = entries[at]._replace(size=0, fault=NOT_A_CLASS)
        return entries

    def _lost(self, stretch: Entry, lines: list[tuple[int, str]]) -> Iterator[Entry]:
        """Those that the index lists in a damaged stretch, or else one for all of it."""
        start, end = stretch.offset, stretch.offset + stretch.size
        how = "is cut short or damaged" if end == self.size else "is damaged"
        fault = f"{storage.basename(self.path)} {how}: no record in bytes {start} to {end}"
        listed = lines[bisect.bisect(lines, (start,)) : bisect.bisect(lines, (end,))]
        return (Entry(key, offset=offset, fault=fault) for offset, key in listed or [(start, f"@{start}")])

    def read(self, partition: int, entries: Sequence[Entry]) -> Iterator[Sample]:
        path, has_classes = self.path, self.has_classes
        for some, block, base in read_blocks(path, entries):
            for key, offset, size in map(attrgetter("key", "offset", "size"), some):
                record, start, stop = block, offset - base + FRAME.size, offset - base + size
                whole = start + HEADER.size <= stop <= len(block)
                if whole:
                    length, vector = _LENGTHS.unpack_from(block, start - 4)
                if not (whole := whole and length == stop - start):
                    record = join(block[offset - base : stop])[0]
                    start, stop, vector = 0, len(record), int.from_bytes(record[:4], "little")
                if (payload := start + HEADER.size + 4 * vector) >= stop:
                    yield Sample(key).rejected(f"the record at byte {offset} is damaged")
                    continue
                sample = Sample(key, data := record[payload:stop])
                if vector or not has_classes:
                    labels = record[payload - 4 * vector : payload] or record[start + 4 : start + 8]
                    sample.attributes = np.frombuffer(labels, "<f4")
                if whole:
                    sample.origin = Origin._make((path, base + payload, data))
                yield sample

    def _records(self, start: int, size: int) -> list[Record]:
        return framing.records(self.path, start, start + size, self.size).tolist()

    def _probe(self) -> list[Record]:
        """Some records from all over the file, in order."""
        step = max(self.size // _PROBES & ~3, _PROBE_BYTES)
        return [
            record for start in range(0, self.size, step) for record in self._records(start, _PROBE_BYTES)
        ]

    def _find_index(self, images: Sequence[Record]) -> Index | None:
        """The `.idx`, if it lists this file's records in order."""
        path = f"{os.path.splitext(self.path)[0]}.idx"
        if not storage.exists(path):
            return None
        self.files = [self.path, path]
        index = Index(path)
        offsets = [offset for offset, *_ in (*images[:: len(images) // _PROBES + 1], images[-1])]
        if all(next(index.since(offset), _END_OF_INDEX)[0] == offset for offset in offsets):
            return index
        self.notices.append(f"{path} does not list the records of {self.path} in order, so it is not used.")
        return None

    def _tail(self) -> list[Record]:
        """The last records, back to one with an image if that is near."""
        for size in (1 << 16, 1 << 20, 1 << 25):
            tail = self._records(max(self.size - size, 0) & ~3, size + 4)
            if any(payload > 0 for _, _, payload, *_ in tail):
                break
        return tail

    def _compare_with_header0(self, probed: Sequence[Record], tail: Sequence[Record]) -> None:
        """insightface's record 0 gives the id after the last image. It can be wrong: it decides nothing."""
        if not (ids := [id for _, _, payload, _, _, id in tail if payload > 0]):
            return
        promises = [label for _, _, payload, _, label, id in (*probed, *tail) if payload == id == 0 < label]
        in_order = self.has_ids and all(id <= ids[-1] for _, _, payload, _, _, id in probed if payload > 0)
        # A float32 cannot hold every integer above 2**24.
        if promises and in_order and promises[0] != float(np.float32(ids[-1] + 1)):
            self.notices.append(
                f"Record 0 of {self.path} says that the last image is number {promises[0] - 1:.0f}, "
                f"but it is number {ids[-1]}. Every record with an image is read."
            )


def _are_flags(samples: Sequence[Sample]) -> bool:
    """Whether the label vectors look multi-hot. insightface's are a class, and then the same number."""
    vectors = [sample.attributes.tolist() for sample in samples if sample.attributes is not None]
    varies = len({tuple(vector[1:]) for vector in vectors}) > 1
    return varies and all(number in (0, 1) for vector in vectors for number in vector)
