"""Which split each sample belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import permutation
from beam_pipelines.format.splits import is_training
from beam_pipelines.options.selection import SelectionOptions
from beam_pipelines.stages.plan.balance import FREE, Holdings, balance, connected
from beam_pipelines.stages.plan.census import Census, Coded
from beam_pipelines.stages.plan.pool import Pool
from beam_pipelines.stages.plan.quotas import apportion, deal, divide

_REST = ""
"""The part that a division by counts leaves out."""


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


@dataclass(frozen=True)
class Ties:
    """What a division heeds besides classes."""

    groups: np.ndarray | None = None
    """For each row, a number that it shares with those that must be in its split."""
    objects: tuple[np.ndarray, np.ndarray] | None = None
    """The row and the class of each object."""
    earlier: Coded | None = None
    """For each row, its split in the dataset being updated, or None."""


def make_splits(pool: Pool, splits: Coded, options: SelectionOptions, ties: Ties) -> Coded:
    """Applies --split, and then --folds, to the training samples. Other splits stay as they are."""
    by_class = options.split_by == "class"
    if by_class:
        pool.require_labels("--split_by class")
    if options.split:
        splits = _carve(pool, splits, "--split", dict(options.split), by_class, ties)
    if count := options.folds:
        folds = {f"fold{number}": 1 / count for number in range(count)}
        splits = _carve(pool, splits, "--folds", folds, by_class, ties)
    return splits


def _carve(
    pool: Pool, splits: Coded, flag: str, wanted: dict[str, float], by_class: bool, ties: Ties
) -> Coded:
    present = [splits.values[code] for code in np.unique(splits.codes[pool.remaining])]
    carved = present if len(present) == 1 else list(filter(is_training, present))
    if not carved:
        raise UsageError(
            f"{flag} divides the training split, and there are only {', '.join(present)}. "
            "Give one as --input train=PATH."
        )
    for name in present:
        if name not in carved and name.lower() in map(str.lower, wanted):
            raise UsageError(
                f"{flag} would make a split {name}, and the input has one already. Choose another name, or "
                "pool all samples with --input train=PATH."
            )
    rows = pool.shuffled(flag)
    rows = rows[splits.where([name in carved for name in splits.values])[rows]]
    strata = pool.strata(rows)
    wanted = _as_shares(wanted, int(strata.max()) + 1 if by_class else len(rows), by_class)
    names, shares = list(wanted), list(wanted.values())
    main = max(range(len(names)), key=lambda part: (is_training(names[part]), shares[part]))
    fixed = _earlier_parts(ties.earlier, rows, names, main if flag == "--split" else FREE)
    if ties.groups is not None or (ties.objects is not None and not by_class) or np.any(fixed != FREE):
        parts = _tied(pool, rows, strata, shares, by_class, ties, fixed)
    elif by_class:
        parts = _whole_classes(strata, shares, pool.seed)
    else:
        parts = divide(strata, shares, main) if flag == "--split" else deal(strata, len(names))
    for name, size in zip(names, np.bincount(parts, minlength=len(names)), strict=True):
        if not size and name != _REST and not (ties.earlier and name in ties.earlier.values):
            what = "samples or classes" if ties.groups is None else "groups"
            kept = " An update moves no sample: use --overwrite." if np.any(fixed != FREE) else ""
            raise UsageError(f"{flag}: there are too few {what} to put any in {name}.{kept}")
    if _REST in names:
        pool.drop(flag, rows[parts == names.index(_REST)])
        names[names.index(_REST)] = names[main]
    codes = splits.codes.copy()
    codes[rows] = parts + len(splits.values)
    return _tidy(codes[pool.leaders], [*splits.values, *names])


def _as_shares(wanted: dict[str, float], total: int, by_class: bool) -> dict[str, float]:
    """An int is a count. What counts leave over goes to `train`, unless that has a count of its own."""
    if not any(isinstance(share, int) for share in wanted.values()):
        return wanted
    counts = {name: n if isinstance(n, int) else max(1, round(n * total)) for name, n in wanted.items()}
    rest, has_training = total - sum(counts.values()), any(map(is_training, wanted))
    if rest < (0 if has_training else 1):
        raise UsageError(
            f"--split asks for {total - rest:,} {'classes' if by_class else 'samples'}"
            f"{'' if has_training else ' besides those of train'}, and there are {total:,} to divide."
        )
    counts |= {_REST if has_training else "train": rest} if rest else {}
    return {name: count / total for name, count in sorted(counts.items())}


def _earlier_parts(earlier: Coded | None, rows: np.ndarray, names: list[str], training: int) -> np.ndarray:
    """The part in which each of `rows` stays. Folds lie within the part `training`."""
    if earlier is None:
        return np.full(len(rows), FREE, np.int16)
    parts = [
        names.index(name) if name in names else training if name and is_training(name) else FREE
        for name in earlier.values
    ]
    return np.array(parts, np.int16)[earlier.codes[rows]]


def _tied(
    pool: Pool,
    rows: np.ndarray,
    strata: np.ndarray,
    shares: Sequence[float],
    by_class: bool,
    ties: Ties,
    fixed: np.ndarray,
) -> np.ndarray:
    """The part of each of the shuffled `rows`, where not all can be dealt out freely."""
    places = np.full(len(pool.leaders), -1)
    places[rows] = np.arange(len(rows))
    places = places[pool.leaders]
    units = strata.astype(np.int64) if by_class else np.arange(len(rows))
    if ties.groups is not None:  # The halves of a pair may be of two groups, and then join them.
        members = np.concatenate([rows, np.setdiff1d(np.flatnonzero(places >= 0), rows)])
        units = connected(units[places[members]], ties.groups[members])[: len(rows)]
    elif by_class:
        units = connected(units)
    things, kinds = units, strata.astype(np.int64)
    if by_class:  # The shares are of classes.
        things = units[np.unique(strata, return_index=True)[1]]
        kinds = np.zeros(len(things), np.int64)
    sizes, classes = np.bincount(things), int(kinds.max()) + 1
    if ties.objects is not None and not by_class:
        at = places[ties.objects[0]]
        shown = Holdings.of(at[at >= 0], np.unique(ties.objects[1][at >= 0], return_inverse=True)[1])
        things, kinds = np.append(things, units[shown.units]), np.append(kinds, shown.kinds + classes)
    stays = np.full(len(sizes), FREE, fixed.dtype)
    np.maximum.at(stays, units, fixed)
    if moved := np.count_nonzero((fixed != FREE) & (fixed != stays[units])):
        raise UsageError(
            f"{'--split_by class' if by_class else '--group_column'} ties together samples that the "
            f"dataset has in different splits, so {moved:,} would have to move. Use --overwrite."
        )
    return balance(sizes, Holdings.of(things, kinds), shares, stays, np.arange(classes, kinds.max() + 1))[
        units
    ]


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
