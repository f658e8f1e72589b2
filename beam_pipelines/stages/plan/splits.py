"""Which split each sample belongs to."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import permutation
from beam_pipelines.options.selection import SelectionOptions
from beam_pipelines.stages.plan.census import Census, Coded
from beam_pipelines.stages.plan.pool import Pool
from beam_pipelines.stages.plan.quotas import apportion, deal, divide


def source_splits(census: Census, given: Sequence[str | None], listed: Coded | None) -> Coded:
    """The split that the user gave each input, else a label file's, else the source's, else `train`."""
    names = [given[input] or split or "train" for input, split in census.splits.values]
    codes = census.splits.codes
    if listed is not None:
        free = census.splits.where([not given[input] for input, _ in census.splits.values])
        free &= listed.where([split is not None for split in listed.values])
        codes = np.where(free, listed.codes.astype(np.uint32) + len(names), codes)
        names += [split or "train" for split in listed.values]
    return _tidy(codes, list(map(_file_name, names)))


def make_splits(pool: Pool, splits: Coded, options: SelectionOptions) -> Coded:
    """Applies --split, and then --folds, to the training samples. Other splits stay as they are."""
    by_class = options.split_by == "class"
    if by_class:
        pool.require_labels("--split_by class")
    if options.split:
        names, shares = zip(*options.split, strict=True)
        main = max(range(len(names)), key=lambda part: (is_training(names[part]), shares[part]))

        def by_shares(strata: np.ndarray) -> np.ndarray:
            return _whole_classes(strata, shares, pool.seed) if by_class else divide(strata, shares, main)

        splits = _carve(pool, splits, "--split", names, by_shares)
    if count := options.folds:

        def evenly(strata: np.ndarray) -> np.ndarray:
            return _whole_classes(strata, [1] * count, pool.seed) if by_class else deal(strata, count)

        splits = _carve(pool, splits, "--folds", [f"fold{number}" for number in range(count)], evenly)
    return splits


def is_training(split: str) -> bool:
    return re.match(r"train|fold\d+$", split, re.IGNORECASE) is not None


def _carve(
    pool: Pool, splits: Coded, flag: str, names: Sequence[str], parts_of: Callable[[np.ndarray], np.ndarray]
) -> Coded:
    present = [splits.values[code] for code in np.unique(splits.codes[pool.remaining])]
    carved = present if len(present) == 1 else list(filter(is_training, present))
    if not carved:
        raise UsageError(
            f"{flag} divides the training split, and there are only {', '.join(present)}. "
            "Give one as --input train=PATH."
        )
    for name in present:
        if name not in carved and name.lower() in map(str.lower, names):
            raise UsageError(
                f"{flag} would make a split {name}, and the input has one already. Choose another name, or "
                "pool all samples with --input train=PATH."
            )
    rows = pool.shuffled(flag)
    rows = rows[splits.where([name in carved for name in splits.values])[rows]]
    parts = parts_of(pool.strata(rows))
    for name, size in zip(names, np.bincount(parts, minlength=len(names)), strict=True):
        if not size:
            raise UsageError(f"{flag}: there are too few samples or classes to put any in {name}.")
    codes = splits.codes.copy()
    codes[rows] = parts + len(splits.values)
    return _tidy(codes[pool.leaders], [*splits.values, *names])


def _whole_classes(strata: np.ndarray, shares: Sequence[float], seed: int) -> np.ndarray:
    count = int(strata.max()) + 1
    parts = np.repeat(np.arange(len(shares), dtype=np.uint16), apportion(count, shares))
    return parts[permutation(count, seed, len(shares))][strata]


def _tidy(codes: np.ndarray, names: Sequence[str]) -> Coded:
    """One code for each name in use. Training comes first, and fold2 before fold10."""
    used = {names[code] for code in np.unique(codes)}
    ordered = sorted(
        used, key=lambda name: (not is_training(name), re.sub(r"\d+", lambda n: n[0].zfill(9), name), name)
    )
    if len(ordered) > 10_000:
        raise UsageError(f"There would be {len(ordered):,} splits. Check --split_column.")
    numbers = {name: number for number, name in enumerate(ordered)}
    return Coded(np.array([numbers.get(name, 0) for name in names], np.uint16)[codes], ordered)


def _file_name(split: str) -> str:
    return re.sub(r"^\.|[^\w.-]", "_", split)
