"""The rules that leave samples out: as exact copies, or by count."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import mix, rank_in_groups
from beam_pipelines.format.splits import is_training
from beam_pipelines.options.selection import SelectionOptions
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.stages.plan.classes import NO_LABEL
from beam_pipelines.stages.plan.pool import Pool, draw
from beam_pipelines.stages.plan.quotas import apportion, stratified
from beam_pipelines.stages.scan import UNREAD

_EXAMPLES = 3


def drop_duplicates(
    pool: Pool, contents: np.ndarray, splits: np.ndarray, key_of: Callable[[int], str]
) -> list[str]:
    """Leaves the first row with each content hash, and returns notices.

    Groups are left alone: verification pairs use the same image many times on purpose, and views differ.
    """
    alone = np.bincount(pool.leaders)[pool.leaders] == 1
    rows = np.flatnonzero(pool.remaining & alone & (contents != UNREAD))
    # A row that lacks the label which others of its split have will be a reject, so it is the last choice.
    has_label = pool.labels != NO_LABEL
    rows = rows[np.argsort(~has_label[rows] & np.isin(splits[rows], splits[has_label]), kind="stable")]
    _, firsts, kinds = np.unique(contents[rows], return_index=True, return_inverse=True)
    originals = rows[firsts[kinds]]
    copies, originals = rows[rows != originals], originals[rows != originals]
    pool.drop("--dedupe", copies)
    labelled = pool.has_label(copies) & pool.has_label(originals)
    notices = []
    if grouped := np.count_nonzero(pool.remaining & ~alone):
        notices.append(
            f"--dedupe did not look at {grouped:,} samples that are views of an image or halves of a pair. "
            "For views, give --dedupe with --views when you convert the original images."
        )
    for what, differ in (
        ("label", labelled & (pool.labels[copies] != pool.labels[originals])),
        ("split", splits[copies] != splits[originals]),
    ):
        if differ.any():
            pairs = zip(
                copies[differ][:_EXAMPLES].tolist(), originals[differ][:_EXAMPLES].tolist(), strict=True
            )
            examples = ", ".join(f"{key_of(copy)} (kept: {key_of(original)})" for copy, original in pairs)
            notices.append(
                f"Duplicates with another {what} than the kept copy: {differ.sum():,}, such as {examples}."
            )
    return notices


def select(pool: Pool, splits: np.ndarray, options: SelectionOptions) -> None:
    """`splits` has the code of each row's split."""
    if options.first:
        rows = np.flatnonzero(pool.remaining)
        pool.drop("--first", rows[rank_in_groups(splits[rows]) >= options.first])
    if options.min_per_class:
        pool.require_labels("--min_per_class")
        rows = pool.rows()
        strata = pool.strata(rows)
        small = np.bincount(strata)[strata] < options.min_per_class
        pool.drop("--min_per_class", rows[small & pool.has_label(rows)])
    if options.class_fraction:
        pool.require_labels("--class_fraction")
        rows = pool.rows()
        classes = np.unique(pool.labels[rows][pool.labels[rows] >= 0])
        classes = classes[np.argsort(draw(mix(classes), pool.seed, "--class_fraction"))]
        others = classes[_part_of(len(classes), options.class_fraction) :]
        pool.drop("--class_fraction", rows[np.isin(pool.labels[rows], others)])
    if options.max_per_class:
        pool.require_labels("--max_per_class")
        rows = pool.shuffled("max_per_class")
        rows = rows[pool.has_label(rows)]
        ranks = rank_in_groups(pool.strata(rows).astype(np.int64) << 16 | splits[rows])
        pool.drop("--max_per_class", rows[ranks >= options.max_per_class])
    if options.fraction:
        _sample(pool, splits, "--fraction", pool.rows(), _part_of(len(pool.rows()), options.fraction))
    if options.limit and options.limit < np.count_nonzero(pool.remaining):
        _sample(pool, splits, "--limit", pool.rows(), options.limit // pool.largest_group)


def thin_training(pool: Pool, splits: Coded, share: float | None) -> None:
    """Comes after splitting, so that the other splits are the same whatever the share."""
    if share:
        rows = pool.rows()
        rows = rows[splits.where(list(map(is_training, splits.values)))[rows]]
        if not len(rows):
            raise UsageError("--train_fraction needs a training split. Give one as --input train=PATH.")
        _sample(pool, splits.codes, "--train_fraction", rows, _part_of(len(rows), share))


def _part_of(total: int, share: float) -> int:
    return max(1, int(total * share + 0.5))


def _sample(pool: Pool, splits: np.ndarray, rule: str, rows: np.ndarray, count: int) -> None:
    """Keeps `count` of `rows`, shared among the splits and then among the classes of each."""
    rows = pool.shuffled(rule, rows)
    codes = splits[rows]
    present, sizes = np.unique(codes, return_counts=True)
    for code, share in zip(present, apportion(min(count, len(rows)), sizes.tolist()), strict=True):
        inside = rows[codes == code]
        pool.drop(rule, inside[~stratified(pool.strata(inside), share)])
