"""The array of labels that GAN trainers keep beside their images, with a row for each image's number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from beam_pipelines.sources.arrays.numpy_files import describe_npy
from beam_pipelines.sources.arrays.stored import NpyRows
from beam_pipelines.sources.base import Entry

DECLARED = {"label": ["label"]}


def labels_at(path: str) -> NpyRows | None:
    """Trainers write an empty array for images without labels."""
    return None if 0 in (rows := NpyRows(describe_npy(path))).shape else rows


def with_labels(entries: Iterable[Entry], labels: NpyRows | None) -> Iterator[Entry]:
    """For entries whose keys are numbers, in ascending order."""
    if labels is None:
        yield from entries
        return
    listed = [(entry, entry.key.isdecimal() and int(entry.key) < len(labels)) for entry in entries]
    rows = labels.take([int(entry.key) for entry, has_row in listed if has_row])
    for entry, has_row in listed:
        if has_row:
            yield entry._replace(
                fields={"label": row.item() if (row := next(rows)).size == 1 else row.ravel()}
            )
        else:
            yield entry._replace(fault=entry.fault or "damage or a short labels file hides its label")
