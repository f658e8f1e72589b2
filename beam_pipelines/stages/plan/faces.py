"""Several rows of landmarks for one photo give a sample for each face."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from beam_pipelines.stages.scan import Columns, Page
from beam_pipelines.tables.joined import Joined, Row
from beam_pipelines.tables.matching import MISSING


class Faces:
    """A photo is a row of the first census. Its faces follow each other, in the order of their rows."""

    def __init__(self, photos: int, tables: Sequence[Joined], found: Sequence[np.ndarray]) -> None:
        marked = [(table, at) for table, at in zip(tables, found, strict=True) if table.has_landmarks]
        rows = sum(np.bincount(at[at != MISSING], minlength=photos) for _, at in marked)
        self._faces: dict[int, dict[tuple[float, ...], int]] = defaultdict(dict)
        for table, at in marked if np.any(rows > 1) else ():
            for row, photo, is_shared in zip(
                table.rows(), at.tolist(), np.asarray(rows)[at] > 1, strict=True
            ):
                if photo != MISSING and is_shared and not np.isnan(row.landmarks).any():
                    self._faces[photo].setdefault(tuple(row.landmarks), len(self._faces[photo]))
        self.counts = np.ones(photos, np.int32)
        self.counts[list(self._faces)] = list(map(len, self._faces.values()))
        self._starts = np.cumsum(self.counts) - self.counts
        self.photos = np.repeat(np.arange(photos, dtype=np.uint32), self.counts)
        """The photo of each sample."""

    def __bool__(self) -> bool:
        return len(self.photos) > len(self.counts)

    def first_rows(self) -> np.ndarray:
        """For each sample, the first of its photo."""
        return self._starts[self.photos]

    def samples_of(self, table: Joined, photos: np.ndarray, rows: list[Row]) -> tuple[np.ndarray, list[Row]]:
        """A row of landmarks is about one face, and any other row about all the faces in its photo."""
        pairs = [(photo, row) for photo, row in zip(photos.tolist(), rows, strict=True) if photo != MISSING]
        if self:
            pairs = [
                (self._starts[photo] + face, row) for photo, row in pairs for face in self._of(photo, row)
            ]
        return np.array([sample for sample, _ in pairs], np.int64), [row for _, row in pairs]

    def repeat(self, page: Page, first: int) -> Page:
        """The page that starts with the photo `first`, with an entry for each face."""
        at = np.repeat(np.arange(len(page.key_hashes)), self.counts[first : first + len(page.key_hashes)])
        is_further = np.diff(at, prepend=-1) == 0
        return dataclasses.replace(
            page,
            columns=Columns._make([column[row] for row in at.tolist()] for column in page.columns),
            key_hashes=page.key_hashes[at],
            may_start=page.may_start[at] & ~is_further,
            # To --dedupe, two faces are not copies, but the second faces of two copies are.
            contents=None
            if page.contents is None
            else page.contents[at]
            * (2 * (np.arange(len(at)) - np.searchsorted(at, at)) + 1).astype(np.uint64),
        )

    def _of(self, photo: int, row: Row) -> Sequence[int]:
        face = self._faces.get(photo, {}).get(tuple(row.landmarks))
        return range(self.counts[photo]) if face is None else [face]
