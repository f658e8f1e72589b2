"""A TFRecord file inside gzip. It has no index, since no reader could seek in it."""

from __future__ import annotations

import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, cast

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.manifest import ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Placed, ShardReader
from beam_pipelines.layouts.indexed import IndexedReader


def write_gzipped(name: str, payloads: Iterable[bytes], records: int, staging: Staging) -> ShardInfo:
    with staging.create(name) as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packer:
        for payload in payloads:
            packer.write(tfrecord.frame(payload))
    return file.info().as_shard(records)


class GzippedReader(ShardReader):
    """Reads what `write_gzipped` wrote, parsing as `plain` does. Damage takes all later records with it."""

    seekable = False

    def __init__(self, plain: IndexedReader) -> None:
        super().__init__(plain.root, plain.manifest, plain.shard)
        self._plain = plain

    def __getitem__(self, number: int) -> Record:
        return next(self._records(number, number + 1))

    def __iter__(self) -> Iterator[Record]:
        return self._records(0, self.shard.records)

    def read(self, start: int, stop: int) -> Iterator[Placed | DamageError]:
        try:
            for record in self._records(start, stop):
                start += 1
                yield Placed(record)
        except DamageError as error:
            yield from itertools.repeat(error, stop - start)

    def damage(self) -> Iterator[str]:
        try:
            for _ in self:
                pass
        except DamageError as error:
            yield str(error)

    def _records(self, start: int, stop: int) -> Iterator[Record]:
        skipped = int(self.manifest.header == "separate")
        path, offset = storage.join(self.root, self.shard.file), 0
        with storage.open_read(path) as packed, cast(IO[bytes], gzip.GzipFile(fileobj=packed)) as file:
            for number in range(skipped + stop):
                try:
                    payload = tfrecord.read_payload(file, file.read(tfrecord.HEAD_SIZE))
                    if number == skipped + self.shard.records - 1 and file.read(1):
                        raise DamageError("the file goes on after its last record")
                    if number >= skipped + start:
                        yield self._plain.parse(payload)
                except (DamageError, EOFError, gzip.BadGzipFile, zlib.error) as error:
                    place = f"{self.shard.file}: record {number} at unpacked offset {offset}"
                    raise DamageError(f"{place}: {error}") from None
                offset += len(payload) + tfrecord.FRAME_SIZE
