"""The samples that are still in the plan, and the rule that took out each of the others."""

from __future__ import annotations

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import mix
from beam_pipelines.stages.plan.classes import NO_LABEL
from beam_pipelines.stages.scan import hash_texts


class Pool:
    """Rules see a group as its first row, its leader, and whatever they decide holds for all of it."""

    def __init__(self, ids: np.ndarray, leaders: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self.ids, self.leaders, self.labels, self.seed = ids, leaders, labels, seed
        self.remaining = np.ones(len(ids), bool)
        self.filtered_by: dict[str, int] = {}
        self._leads = leaders == np.arange(len(leaders), dtype=leaders.dtype)
        self.largest_group = 1 if self._leads.all() else int(np.bincount(leaders).max())

    def rows(self) -> np.ndarray:
        """The leaders that are left, in storage order."""
        return np.flatnonzero(self.remaining & self._leads).astype(np.uint32)

    def shuffled(self, purpose: str, rows: np.ndarray | None = None) -> np.ndarray:
        """`rows`, or else the leaders that are left, in an order unrelated to that for any other purpose."""
        rows = self.rows() if rows is None else rows
        return rows[np.argsort(draw(self.ids[rows], self.seed, purpose))]

    def strata(self, rows: np.ndarray) -> np.ndarray:
        """A small number for the class of each of `rows`; those without one share a number too."""
        labels = self.labels[rows]
        return np.searchsorted(np.unique(labels), labels).astype(np.uint32)

    def drop(self, rule: str, rows: np.ndarray) -> None:
        """Takes out `rows`, given as numbers or as a mask, with their groups."""
        fallen = np.zeros(len(self.remaining), bool)
        fallen[self.leaders[rows]] = True
        fallen = fallen[self.leaders] & self.remaining
        if count := int(np.count_nonzero(fallen)):
            self.filtered_by[rule] = self.filtered_by.get(rule, 0) + count
            self.remaining &= ~fallen
        if not self.remaining.any():
            causes = "; ".join(f"{count:,} filtered by {rule}" for rule, count in self.filtered_by.items())
            raise UsageError(f"No sample is left to write: {causes}.")

    def require_labels(self, flag: str) -> None:
        if not np.any(self.labels[self.remaining] >= 0):
            raise UsageError(f"{flag} needs classes, and the samples have no labels.")

    def has_label(self, rows: np.ndarray) -> np.ndarray:
        return self.labels[rows] != NO_LABEL


def draw(ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A uniform uint64 for each of `ids`: a hash, so it depends on neither NumPy's version nor other rows."""
    return mix(ids ^ hash_texts([f"{purpose} {seed}"]))
