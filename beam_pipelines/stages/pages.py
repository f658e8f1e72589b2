"""A page: consecutive entries of one partition as an Arrow table, which the scan leaves for the plan."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipelines.format.arrow import texts, to_list
from beam_pipelines.format.digests import hash_blocks, hash_content, hash_files, hash_texts
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.tables.sheet import batch_of
from transforms.bands import RAW_TYPES
from transforms.formats.tiff_regions import LargeTiff
from transforms.sample import Sample

UNREAD = 0
"""The content hash of a sample that could not be read."""
FIELD = "field/"
"""This comes before the name of each of the samples' own fields."""
FETCHED = "fetched"
"""The column with the content hashes that Fetch has found."""
ENTRY_COLUMNS = ("key", "label_id", "label_name", "split", "offset", "size", "stamp", "fault")


def make_page(
    source: Source,
    partition: Any,
    entries: Sequence[Entry],
    *,
    hashed: bool,
    known: tuple[np.ndarray, np.ndarray] | None = None,
) -> pa.Table:
    """`known` has ascending hashes of stamps, with the contents of those files, which are not read."""
    keys, labels, splits, offsets, sizes, stamps, groups, faults, fields = zip(*entries, strict=True)
    columns = {
        "key": texts(keys).view(pa.binary()),
        "key_hash": hash_texts(keys),
        "label_id": pa.array([None if isinstance(label, str) else label for label in labels], pa.int64()),
        "label_name": texts([label if isinstance(label, str) else None for label in labels]),
        "split": texts(splits),
        "offset": pa.array(offsets, pa.int64()),
        "size": pa.array(sizes, pa.int64()),
        "stamp": texts(stamps),
        "group": pa.array([group and group % 2**64 for group in groups], pa.uint64()),
        "fault": texts(faults),
        "may_start": np.array(
            [True, *itertools.starmap(source.may_cut, itertools.pairwise(entries))], np.uint8
        ),
    }
    marks = columns["stamp_hash"] = _hash_stamps(source, entries, columns["key_hash"])
    if hashed or known:
        contents = columns["content"] = np.full(len(entries), UNREAD, np.uint64)
        if known:
            at = known[0].searchsorted(marks) % len(known[0])
            contents[:] = known[1][at] * (known[0][at] == marks)
        new = np.flatnonzero(contents == UNREAD)
        contents[new] = hash_contents(source, partition, [entries[at] for at in new.tolist()])
    if any(fields):
        columns |= {FIELD + name: cells for name, cells in batch_of([own or {} for own in fields]).items()}
    return pa.table(columns, metadata={"partition": pickle.dumps(partition, pickle.HIGHEST_PROTOCOL)})


def _hash_stamps(source: Source, entries: Sequence[Entry], key_hashes: np.ndarray) -> np.ndarray:
    """A hash of what shows that an entry has changed, such as a file's place, size and time, or 0."""
    if not any(stamps := list(map(source.stamp_of, entries))):
        return np.zeros(len(entries), np.uint64)
    return (hash_texts(stamps) ^ key_hashes) * np.array(list(map(bool, stamps)))


def entries_of(rows: pa.Table) -> list[Entry]:
    """From the ENTRY_COLUMNS of a page."""
    ids, names, splits, offsets, sizes, stamps, faults = (to_list(rows[name]) for name in ENTRY_COLUMNS[1:])
    labels = [name if id is None else id for id, name in zip(ids, names, strict=True)]
    blank = [None] * len(rows)
    columns = keys_of(rows["key"]), labels, splits, offsets, sizes, stamps, blank, faults, blank
    return list(map(tuple.__new__, itertools.repeat(Entry), zip(*columns, strict=True)))  # As Entry._make.


def keys_of(column: Any) -> list[str]:
    return [key for chunk in getattr(column, "chunks", [column]) for key in to_list(chunk.view(pa.string()))]


def hash_contents(source: Source, partition: Any, entries: Sequence[Entry]) -> np.ndarray:
    """A hash of each image as it is stored. Those on the web are left to Fetch."""
    hashes = np.full(len(entries), UNREAD, np.uint64)
    readable = [at for at, entry in enumerate(entries) if entry.fault is None and not source.is_remote]
    samples = source.read(partition, [entries[at] for at in readable]) if readable else ()
    for at, sample in zip(readable, samples, strict=True):
        if sample.drop is None and (sample.data or sample.picture):
            hashes[at] = content_of(sample)
    return hashes


def contents_of_samples(samples: Sequence[Sample]) -> list[int]:
    """`content_of` for each."""
    files = list(map(attrgetter("data"), samples))
    if set(map(type, files)) == {bytes} and RAW_TYPES.keys().isdisjoint(map(attrgetter("format"), samples)):
        return hash_files(files)
    return list(map(content_of, samples))


def content_of(sample: Sample) -> int:
    if isinstance(sample.data, LargeTiff):
        return hash_blocks(sample.data.blocks())
    image = bytes(sample.data or (sample.pixels.tobytes() if sample.picture else b""))
    is_raw = sample.data is None or sample.format in RAW_TYPES
    return hash_content(image, (sample.width, sample.height) if is_raw else None)
