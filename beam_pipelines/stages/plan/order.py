"""The final order of records."""

from __future__ import annotations

import numpy as np

from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.stages.plan.draws import draw


def group_leaders(groups: Coded) -> np.ndarray:
    """For each row, the first row of its group: itself, if it has none."""
    rows = np.arange(len(groups.codes), dtype=np.uint32)
    grouped = groups.where([group is not None for _, group in groups.values])
    if grouped.any():
        _, firsts = np.unique(groups.codes, return_index=True)
        rows[grouped] = firsts[groups.codes[grouped]]
    return rows


def arrange(rows: np.ndarray, ids: np.ndarray, leaders: np.ndarray, order: str, seed: int) -> np.ndarray:
    """The `rows` of one split, given in storage order, as they will be written. Groups stay together."""
    rank = leaders[rows] if order == "source" else draw(ids[leaders[rows]], seed, "order")
    return rows[np.argsort(rank, kind="stable")]


def with_views(
    rows: np.ndarray, ids: np.ndarray, count: int, seed: int, *, apart: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the view at each position, when each of the arranged `rows` has `count` views.

    `ids` are those of the rows' group leaders, so that a group stays together in each view.
    """
    if count == 1:
        return rows, np.zeros(len(rows), np.uint16)
    views = np.repeat(np.arange(count, dtype=np.uint16), len(rows))
    if apart:
        rank = np.concatenate([draw(ids, seed, f"view {view}") for view in range(count)])
    else:
        rank = np.tile(np.cumsum(np.concatenate([[False], ids[1:] != ids[:-1]])), count)
    order = np.argsort(rank, kind="stable")
    return np.tile(rows, count)[order], views[order]
