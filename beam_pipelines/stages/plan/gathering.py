"""What the join holds in memory for each sample: a few numbers, whatever the tables hold."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from beam_pipelines.stages.plan.census import Coded


class Disagreement(Exception):
    """Two rows give one sample different values. Has their kind, and the place of one row in its step."""


class Repeated:
    """Repeated values, where None is no value."""

    def __init__(self, samples: int, what: str) -> None:
        self._column, self._what = np.zeros(samples, np.uint32), what
        self._codes: dict[Hashable, int] = {None: 0}

    def put(self, at: np.ndarray, values: Sequence[Hashable]) -> None:
        codes = np.array([self._codes.setdefault(value, len(self._codes)) for value in values], np.uint32)
        _put(self._column, at, codes, self._what)

    def coded(self) -> Coded:
        return Coded(self._column, list(self._codes))


class Identifiers:
    """Texts of which it only matters which are equal. None is no value."""

    def __init__(self, samples: int, what: str | None = None) -> None:
        """Without `what`, the first of two values stands."""
        self._hashes, self._what = np.zeros(samples, np.int64), what

    def put(self, at: np.ndarray, values: Sequence[str | None]) -> None:
        # Python's hash differs between processes, but these never leave this one.
        _put(
            self._hashes,
            at,
            np.array([hash(value) if value else 0 for value in values], np.int64),
            self._what,
        )

    def first_rows(self, blank: np.ndarray | int) -> np.ndarray:
        """For each row, the first that has its value."""
        _, first, codes = np.unique(self._hashes, return_index=True, return_inverse=True)
        return np.where(self._hashes == 0, blank, first[codes])


class Numbers:
    """Rows of floats, where NaN is no value."""

    def __init__(self, samples: int, width: int, what: str) -> None:
        self._table, self._what = np.full((samples, width), np.nan, np.float32), what

    def put(self, at: np.ndarray, places: Sequence[int], values: Sequence[Sequence[float]]) -> None:
        if not len(at) or not places:
            return
        cells, numbers = np.ix_(at, np.array(places)), np.array(values, np.float32)
        self._table[cells] = np.where(np.isnan(self._table[cells]), numbers, self._table[cells])
        if np.any(differ := (self._table[cells] != numbers) & ~np.isnan(numbers)):
            raise Disagreement(self._what, np.argmax(differ.any(axis=1)))

    def with_blanks(self, among: np.ndarray) -> int:
        """How many of the masked rows lack a value."""
        return int(np.count_nonzero(np.isnan(self._table).any(axis=1) & among))

    def filled(self) -> np.ndarray | None:
        return self._table if self._table.size else None


def _put(column: np.ndarray, at: np.ndarray, codes: np.ndarray, what: str | None) -> None:
    new = (codes != 0) & (column[at] == 0)
    column[at[new]] = codes[new]
    if what and np.any(differ := (codes != 0) & (column[at] != codes)):
        raise Disagreement(what, np.argmax(differ))
