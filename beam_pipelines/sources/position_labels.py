"""The array of labels that GAN trainers keep beside their images, with a row for each image's number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.labels import NOT_A_CLASS, are_classes, as_class
from beam_pipelines.sources.stored_arrays import NpyRows
from transforms.sample import Sample


class PositionLabels:
    """For entries whose keys are numbers, in ascending order."""

    def __init__(self, rows: NpyRows, options: SourceOptions) -> None:
        self.rows = rows
        self.are_classes = are_classes(list(map(_class, rows.take(range(min(len(rows), 256))))), options)
        self.notices = [] if self.are_classes else [f"{rows} is kept as attributes, not as classes."]

    def scan(self, entries: Sequence[Entry]) -> Iterator[Entry]:
        rows = self.rows.take([int(entry.key) for entry in entries if self._has_row(entry)])
        for entry in entries:
            if not self._has_row(entry):
                yield entry._replace(fault=entry.fault or "damage or a short labels file hides its label")
            elif self.are_classes:
                label = _class(next(rows))
                yield entry._replace(
                    label=label, fault=entry.fault or (NOT_A_CLASS if label is None else None)
                )
            else:
                yield entry

    def read(self, entries: Sequence[Entry], samples: Iterable[Sample]) -> Iterator[Sample]:
        if self.are_classes:
            return iter(samples)
        rows = self.rows.take([int(entry.key) for entry in entries])
        return (
            sample.replace(attributes=np.ravel(row).astype(np.float32))
            for sample, row in zip(samples, rows, strict=True)
        )

    def _has_row(self, entry: Entry) -> bool:
        return entry.key.isdecimal() and int(entry.key) < len(self.rows)


def _class(row: np.ndarray) -> int | None:
    values = np.ravel(row)
    if values.dtype.kind in "SU":
        return None
    if len(values) == 1:
        return as_class(values.item())
    return int(values.argmax()) if np.count_nonzero(values) == 1 and values.max() == 1 else None
