"""The final order of records."""

from __future__ import annotations

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.batching import partial_fc_batches, pk_batches
from beam_pipelines.options.shards import ShardOptions
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.stages.plan.pool import Pool, draw


def group_leaders(groups: Coded) -> np.ndarray:
    """For each row, the first row of its group: itself, if it has none."""
    rows = np.arange(len(groups.codes), dtype=np.uint32)
    grouped = groups.where([group is not None for _, group in groups.values])
    if grouped.any():
        _, firsts = np.unique(groups.codes, return_index=True)
        rows[grouped] = firsts[groups.codes[grouped]]
    return rows


def arrange(rows: np.ndarray, ids: np.ndarray, leaders: np.ndarray, order: str, seed: int) -> np.ndarray:
    """The `rows` of one split, given in storage order, as they will be written. A group moves as one."""
    if order == "source":
        return rows
    return rows[np.argsort(draw(ids[leaders[rows]], seed, "order"), kind="stable")]


def form_batches(
    pool: Pool, rows: np.ndarray, split: str, num_classes: int, options: ShardOptions
) -> np.ndarray:
    """The `rows` of one split that fill batches, a batch to a line. Each batch becomes a group."""
    rule = f"--order {options.order}"
    pool.require_labels(rule)
    if np.any(pool.leaders[rows] != rows):
        raise UsageError(f"{rule} would separate samples that belong together, such as the two of a pair.")
    rows = pool.shuffled("order", rows)
    first, second = options.batch_shape()
    if options.order == "pk":
        batches = pk_batches(pool.labels[rows], first, second, pool.seed)
        wanted = f"{first} classes with {second} samples each"
    else:
        batches = partial_fc_batches(pool.labels[rows], num_classes, first, second, pool.seed)
        wanted = f"{second} samples in one range of classes"
    if not len(batches):
        raise UsageError(f"{rule}: the split {split} does not have {wanted}. Ask for smaller batches.")
    pool.drop(rule, np.delete(rows, batches.ravel()))
    pool.leaders[rows[batches]] = rows[batches[:, :1]]
    return rows[batches]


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
