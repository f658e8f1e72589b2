"""ArrayRecord files, for Grain, of the default layout's Examples. Only writing needs the library.

Uncompressed and one to a chunk, a record is the end of its chunk. The chunks follow each other, but for a
header that interrupts them at the start of every block of the file.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.format.example import parse_example
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging, checksum_of
from beam_pipelines.layouts.base import Parts, Shard
from beam_pipelines.layouts.catalogue import CataloguedLayout, Fetch, create_catalogue
from beam_pipelines.layouts.contents import Line, default_example, record_of_example, split_line, with_line
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from beam_pipelines.options import Options
    from transforms.sample import Sample

_BLOCK, _BLOCK_HEADER, _CHUNK_HEADER = 1 << 16, 24, 40
_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"


class ArrayRecordLayout(CataloguedLayout):
    rules = Rules(
        encodings=("auto", "jpeg", "png", "webp", "raw"),
        holds_bands=True,
        holds_embeddings=True,
        globs=("{split}-*.array_record",),
    )

    def rules_for(self, options: Options) -> Rules:
        if importlib.util.find_spec("array_record") is None:
            raise UsageError(
                "--layout array_record needs an extra: pip install 'beam-pipelines[array-record]'"
            )
        return self.rules

    def pack(self, sample: Sample) -> Parts:
        return with_line(sample, *default_example(sample))

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        from array_record.python.array_record_module import ArrayRecordWriter

        # The library writes only to a path.
        with tempfile.NamedTemporaryFile() as scratch, create_catalogue(shard.stem, staging) as catalogue:
            writer, end = (
                ArrayRecordWriter(scratch.name, _OPTIONS),
                _CHUNK_HEADER,
            )  # The signature is a chunk.
            try:
                for line, example in map(split_line, payloads):
                    writer.write(example)
                    # A byte for the compression, one for the size of the record's size, and that as a varint.
                    start = end + _CHUNK_HEADER + 2 + -(-len(example).bit_length() // 7)
                    end = start + len(example)
                    offset, size = _in_file(start), _in_file(end - 1) + 1 - _in_file(start)
                    catalogue.add(
                        line := line | {"offset": offset, "size": size}, crc32c=checksum_of(example)
                    )
            finally:
                writer.close()
            if self.stored(line, lambda offset, size: os.pread(scratch.fileno(), size, offset)) != example:
                raise JobError("This version of array-record arranges files in a new way. Install 0.10.")
            with staging.create(f"{shard.stem}.array_record") as file:
                shutil.copyfileobj(scratch, file, 1 << 20)
        return file.info().as_shard(shard.records, catalogue.info())

    def stored(self, line: Line, fetch: Fetch) -> bytes:
        data = fetch(line["offset"], line["size"])
        blocks = range(-(line["offset"] % _BLOCK), len(data), _BLOCK)
        return b"".join(data[max(start + _BLOCK_HEADER, 0) : start + _BLOCK] for start in blocks)

    def unpack(self, stored: bytes, record: Record, manifest: Manifest) -> Record:
        return record_of_example(parse_example(stored), manifest)


def _in_file(position: int) -> int:
    """The offset of a byte that is counted without the blocks' headers."""
    return position + _BLOCK_HEADER * (position // (_BLOCK - _BLOCK_HEADER) + 1)
