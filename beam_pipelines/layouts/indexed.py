"""A TFRecord file with an index beside it: a line of "offset size" for each record."""

from __future__ import annotations

import abc
import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.example import parse_example
from beam_pipelines.format.manifest import ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging, checksum_of
from beam_pipelines.layouts.base import Placed, ShardReader
from beam_pipelines.layouts.contents import Features

_SUFFIX = ".idx"
_BATCH_BYTES = 512 << 10  # Many small records a call, and still within the CPU's cache.


def write_indexed(
    name: str, stem: str, payloads: Iterable[bytes], records: int, staging: Staging
) -> ShardInfo:
    offset = 0
    with staging.create(name) as file, staging.create(f"index/{stem}{_SUFFIX}") as index_file:
        for batch in _batches(payloads):
            sizes = [len(payload) + tfrecord.FRAME_SIZE for payload in batch]
            places = zip(itertools.accumulate(sizes, initial=offset), sizes, strict=False)
            index_file.write(b"%d %d\n" * len(batch) % tuple(itertools.chain.from_iterable(places)))
            offset += file.write(tfrecord.frames(batch))
    return file.info().as_shard(records, index_file.info())


def _batches(payloads: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for payload in payloads:
        batch.append(payload)
        size += len(payload)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


class IndexedReader(ShardReader):
    """Reads what `write_indexed` wrote. Messages count the file's records from 0."""

    @abc.abstractmethod
    def record(self, features: Features) -> Record:
        """The record that an Example stands for. Raises KeyError or IndexError if a feature is missing."""

    def check_first(self, features: Features) -> None:
        """Raises DamageError if the file's first Example disagrees with the manifest."""

    @property
    def _skipped(self) -> int:
        return int(self.manifest.header == "separate")

    @property
    def _path(self) -> str:
        return storage.join(self.root, self.shard.file)

    @functools.cached_property
    def _offsets(self) -> np.ndarray:
        """Where each record starts, and the last one ends."""
        index = next(file for file in self.shard.companions if file.file.endswith(_SUFFIX))
        lines = storage.read(storage.join(self.root, index.file))
        if checksum_of(lines) != index.crc32c:
            raise DamageError(f"{index.file}: the index fails its checksum")
        return np.append(np.fromstring(lines, np.int64, sep=" ")[::2], self.shard.bytes)

    def offset(self, number: int) -> int:
        """Where a record starts in the shard's file."""
        number += self._skipped
        return int(self._offsets[number]) if number else 0

    def __getitem__(self, number: int) -> Record:
        number += self._skipped
        start, end = self._offsets[number : number + 2].tolist()
        try:
            return self.parse(tfrecord.unframe(storage.read_range(self._path, start, end - start)))
        except DamageError as error:
            raise DamageError(self._place(number, start, error)) from None

    def __iter__(self) -> Iterator[Record]:
        with storage.open_read(self._path) as file:
            for number in range(self._skipped + self.shard.records):
                start = file.tell()
                try:
                    payload = tfrecord.read_payload(file, file.read(tfrecord.HEAD_SIZE))
                    if number >= self._skipped:
                        yield self.parse(payload)
                except DamageError as error:
                    raise DamageError(self._place(number, start, error)) from None

    def read(self, start: int, stop: int) -> Iterator[Placed | DamageError]:
        first = start + self._skipped
        offsets = self._offsets[first : stop + self._skipped + 1].tolist()
        with storage.open_read(self._path) as file:
            file.seek(offsets[0])
            for number, (offset, end) in enumerate(itertools.pairwise(offsets), first):
                try:
                    payload = tfrecord.unframe(file.read(end - offset))
                    record = self.parse(payload)
                except DamageError as error:
                    yield DamageError(self._place(number, offset, error))
                    continue
                is_last = payload.endswith(record.image)
                yield Placed(record, end - tfrecord.TAIL_SIZE - len(record.image) if is_last else None)

    def damage(self) -> Iterator[str]:
        try:
            offsets = self._offsets.tolist()
        except (DamageError, FileNotFoundError):
            offsets = []  # The check of whole files reports it.
        expected = self._skipped + self.shard.records
        with storage.open_read(self._path) as file:
            for number in itertools.count():
                start, head = file.tell(), file.read(tfrecord.HEAD_SIZE)
                if not head:
                    break
                try:
                    if number < len(offsets) and start != offsets[number]:
                        raise DamageError(f"the index has it at offset {offsets[number]}")
                    payload = tfrecord.read_payload(file, head)
                    if number == 0:
                        self.check_first(parse_example(payload))
                    if number >= self._skipped:
                        self.parse(payload)
                except DamageError as error:
                    yield self._place(number, start, error)
                    if number + 1 >= len(offsets):
                        return
                    file.seek(offsets[number + 1])
        if number != expected:
            yield self._place(number, start, f"the file ends after {number} records, not {expected}")

    def parse(self, payload: bytes) -> Record:
        try:
            return self.record(parse_example(payload))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"a feature is missing or wrong ({error})") from None

    def _place(self, number: int, offset: int, problem: object) -> str:
        return f"{self.shard.file}: record {number} at offset {offset}: {problem}"
