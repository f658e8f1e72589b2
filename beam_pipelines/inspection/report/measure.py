"""Measuring each record, a stretch of a shard at a time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from beam_pipelines.errors import DamageError
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.record import Record
from beam_pipelines.inspection.pictures import decoded
from beam_pipelines.inspection.records import Records, Stretch, digest
from beam_pipelines.inspection.report.likeness import SIGNATURE, signature

ROW = np.dtype(
    [
        ("number", "<i8"),
        ("sample", "<u8"),  # A hash that the views of a sample share.
        ("pixels", "<u8"),
        ("label", "<i8"),
        ("width", "<u4"),
        ("height", "<u4"),
        ("signature", SIGNATURE),
    ]
)
NO_LABEL = -1

_PAGE_RECORDS = 4096
_TASK_BYTES, _FEWEST_TASKS, _LEAST_RECORDS = 64 << 20, 64, 64


@dataclass
class Page:
    """What was measured of some consecutive records of one split."""

    split: str
    rows: np.ndarray
    """A ROW for each record that could be read."""
    embeddings: np.ndarray
    """Of length 1, or zeros where there is no direction."""
    keys: list[str] = field(default_factory=list)
    formats: Counter[tuple[str, int]] = field(default_factory=Counter)
    """Records by format and channels."""
    levels: np.ndarray = field(default_factory=lambda: np.zeros((4, 256), np.int64))
    """Pixels by channel and value. Grey counts as red, green and blue."""
    faults: list[str] = field(default_factory=list)


def cut_tasks(records: Records) -> Iterator[tuple[int, Stretch]]:
    """Stretches that cover the records, each with the number of its first."""
    first, share = 0, max(len(records) // _FEWEST_TASKS, _LEAST_RECORDS)
    for whole in records.shards():
        size = whole.stop
        if whole.reader(records.manifest).seekable:
            size = min(share, math.ceil(whole.stop * _TASK_BYTES / max(whole.shard.total_bytes, 1)))
        for start in range(0, whole.stop, size):
            yield first + start, whole._replace(start=start, stop=min(start + size, whole.stop))
        first += whole.stop


def measure(first: int, stretch: Stretch, manifest: Manifest) -> Iterator[Page]:
    found, end = stretch.read(manifest), first + stretch.stop - stretch.start
    size = manifest.embedding.size if manifest.embedding else 0
    for start in range(first, end, _PAGE_RECORDS):
        numbers = range(start, min(start + _PAGE_RECORDS, end))
        page = Page(stretch.split, np.zeros(len(numbers), ROW), np.zeros((len(numbers), size), np.float16))
        for number, record in zip(numbers, found, strict=False):
            try:
                if isinstance(record, DamageError):
                    raise record
                _add(page, number, record, decoded(record))
            except DamageError as error:
                page.faults.append(str(error))
        page.rows, page.embeddings = page.rows[: len(page.keys)], page.embeddings[: len(page.keys)]
        yield page


def _add(page: Page, number: int, record: Record, image: Image.Image) -> None:
    at = len(page.keys)
    page.keys.append(record.key)
    page.rows[at] = (
        number,
        digest(page.split, record.key),
        digest(image.size, content=image.tobytes()),
        NO_LABEL if record.label is None else max(record.label, NO_LABEL),
        *image.size,
        signature(image),
    )
    page.formats[record.format, record.channels] += 1
    page.levels[: max(3, record.channels)] += np.array(image.histogram()).reshape(-1, 256)
    if record.embedding is not None:
        vector = record.embedding.astype(float)
        if 0 < (length := np.linalg.norm(vector)) < np.inf:
            page.embeddings[at] = vector / length
