"""Parquet as Hugging Face's `datasets` opens it. Pages are plain and uncompressed, as images are already."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_pipelines.format.column import IMAGE, Column
from beam_pipelines.format.manifest import EmbeddingInfo, Manifest, ShardInfo
from beam_pipelines.format.record import FIELDS
from beam_pipelines.format.schema import KINDS
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Shard
from beam_pipelines.layouts.catalogue import create_catalogue
from beam_pipelines.layouts.containers import MASKS, plain_split_name, require_distinct_splits
from beam_pipelines.layouts.contents import Line, split_line
from beam_pipelines.layouts.rules import Rules
from beam_pipelines.layouts.spans import Part, SpanLayout, parts_of, row_of

if TYPE_CHECKING:
    import pyarrow as pa

_GROUP_ROWS = 1000
_GROUP_BYTES = 16 << 20
_MOST_NAMES = 100_000
_IMAGE = {"_type": "Image"}


class ParquetLayout(SpanLayout):
    rules = Rules(
        encodings=("auto", "jpeg", "png", "webp"),
        holds_embeddings=True,
        needs_names=True,
        globs=("data/{split}-*.parquet",),
    )

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        import pyarrow.parquet as pq

        assert shard.dataset is not None
        require_distinct_splits(shard.dataset, "Hugging Face")
        name = f"data/{plain_split_name(shard.split)}-{shard.number:05d}-of-{shard.count:05d}.parquet"
        first, buffer = next(payloads), io.BytesIO()
        columns = _columns(shard.dataset, split_line(first)[0])
        schema = _table([], columns, shard.embedding).schema
        schema = schema.with_metadata(
            {"huggingface": json.dumps({"info": {"features": _features(shard.dataset)}})}
        )
        with staging.create(name) as file, create_catalogue(shard.stem, staging) as catalogue:
            # One page for each column of a row group, so that no page ends inside an embedding.
            with pq.ParquetWriter(
                buffer,
                schema,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
                data_page_size=1 << 30,
            ) as writer:
                for group in _groups(parts_of(itertools.chain([first], payloads))):
                    writer.write_table(_table(group, columns, shard.embedding))
                    written, image_at, embedding_at = buffer.getvalue(), 0, 0
                    paired_at: dict[str, int] = {}
                    for line, image, embedding, paired in group:
                        for title, data in paired.items():
                            paired_at[title] = written.index(data, paired_at.get(title, 0))
                            line["paired"][title] = file.tell() + paired_at[title], len(data)
                        if embedding:
                            embedding_at = written.index(embedding, embedding_at)
                            line["embedding"] = file.tell() + embedding_at, len(embedding)
                        image_at = written.index(image, image_at)
                        catalogue.add(line, offset=file.tell() + image_at)
                    file.write(written)
                    buffer.seek(0)
                    buffer.truncate()
            file.write(buffer.getvalue())
        return file.info().as_shard(shard.records, catalogue.info())


def _groups(parts: Iterator[Part]) -> Iterator[list[Part]]:
    group, size = [], 0
    for part in parts:
        group.append(part)
        size += sum(map(len, (part.image, part.embedding, *part.paired.values())))
        if len(group) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _table(group: Sequence[Part], columns: dict[str, Column], vector: EmbeddingInfo | None) -> pa.Table:
    import pyarrow as pa

    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    arrays = {}
    if vector:
        values = np.frombuffer(b"".join(part.embedding for part in group), vector.dtype)
        for length in reversed(vector.dimensions):
            values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length), values)
        arrays["embedding"] = values
    arrays["image"] = pa.array([{"bytes": part.image} for part in group], image_type)
    rows = [row_of(line) for line, *_ in group]
    for name, column in columns.items():
        if column.kind == IMAGE:
            files = (part.paired.get(column.name) for part in group)
            arrays[name] = pa.array([data and {"bytes": data} for data in files], image_type)
            continue
        kind = KINDS[column.kind]
        item_type = image_type if column in MASKS else pa.type_for_alias(kind.dtype or kind.arrow)
        for _ in column.shape:
            item_type = pa.list_(item_type)
        arrays[name] = pa.array([_cell(row.get(name), column) for row in rows], item_type)
    return pa.table(arrays)


def _columns(manifest: Manifest, first: Line) -> dict[str, Column]:
    """The same for every shard, since all records have a label or a view if one has."""
    fields = {field.name: field for field in FIELDS if field.name in {*first, *manifest.optional_fields}}
    return fields | {column.feature: column for column in manifest.schema}


def _cell(value: Any, column: Column) -> Any:
    """From JSON's types to Arrow's."""
    if value is None or (value == [] and not column.shape):
        return None
    if KINDS[column.kind].dtype:
        return value
    items = map(KINDS[column.kind].from_json, value if column.shape else [value])
    cells = [
        _valid(item) if isinstance(item, str) else {"bytes": item} if column in MASKS else item
        for item in items
    ]
    return cells if column.shape else cells[0]


def _valid(text: str) -> str:
    """Parquet holds only UTF-8, which a file's name need not be."""
    return text.encode("utf-8", "backslashreplace").decode()


def _features(manifest: Manifest) -> dict[str, Any]:
    """What `datasets` cannot tell from Arrow's types: which columns are images, and the names of classes."""
    ids = range(max(map(int, manifest.object_classes), default=-1) + 1)[: _MOST_NAMES + 1]
    object_classes = [manifest.object_classes.get(str(label), f"unused {label}") for label in ids]
    meanings: dict[str, Any] = {"image": _IMAGE}
    meanings |= {
        column.feature: _IMAGE for column in manifest.schema if column in MASKS or column.kind == IMAGE
    }
    for name, names, count in (
        ("label", manifest.classes, manifest.num_classes),
        ("objects/label", object_classes, min(len(ids), _MOST_NAMES)),
    ):
        if names and len(set(names)) == len(names) == count:
            meanings[name] = {"names": list(map(_valid, names)), "_type": "ClassLabel"}
    return {
        name: {"feature": meaning, "_type": "Sequence"} if name.startswith("objects/") else meaning
        for name, meaning in meanings.items()
    }
