"""The rules that leave samples out by count."""

from __future__ import annotations

import numpy as np

from beam_pipelines.format.shuffling import rank_in_groups
from beam_pipelines.options.selection import SelectionOptions
from beam_pipelines.stages.plan.pool import Pool
from beam_pipelines.stages.plan.quotas import apportion, stratified


def select(pool: Pool, splits: np.ndarray, options: SelectionOptions) -> None:
    """`splits` has the code of each row's split."""
    if options.min_per_class:
        pool.require_labels("--min_per_class")
        rows = pool.rows()
        strata = pool.strata(rows)
        small = np.bincount(strata)[strata] < options.min_per_class
        pool.drop("--min_per_class", rows[small & pool.has_label(rows)])
    if options.max_per_class:
        pool.require_labels("--max_per_class")
        rows = pool.shuffled("max_per_class")
        rows = rows[pool.has_label(rows)]
        ranks = rank_in_groups(pool.strata(rows).astype(np.int64) << 16 | splits[rows])
        pool.drop("--max_per_class", rows[ranks >= options.max_per_class])
    if options.fraction:
        _sample(pool, splits, "--fraction", max(1, int(len(pool.rows()) * options.fraction + 0.5)))
    if options.limit and options.limit < np.count_nonzero(pool.kept):
        _sample(pool, splits, "--limit", options.limit // pool.largest_group)


def _sample(pool: Pool, splits: np.ndarray, rule: str, count: int) -> None:
    """Keeps `count`, shared among the splits and then among the classes of each."""
    rows = pool.shuffled(rule)
    codes = splits[rows]
    present, sizes = np.unique(codes, return_counts=True)
    for code, share in zip(present, apportion(min(count, len(rows)), sizes.tolist()), strict=True):
        inside = rows[codes == code]
        pool.drop(rule, inside[~stratified(pool.strata(inside), share)])
