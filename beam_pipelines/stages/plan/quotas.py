"""Exact counts from shares, by largest remainder. Elements come shuffled, so that ties fall at random."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from beam_pipelines.format.shuffling import rank_in_groups


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that add up to `total`. None is 0 unless there is not enough to go round."""
    quotas = np.round(total * np.array(weights) / sum(weights), 9)
    counts = np.floor(quotas).astype(np.int64)
    counts[np.argsort(counts - quotas, kind="stable")[: total - counts.sum()]] += 1
    if total >= len(counts):
        for empty in np.flatnonzero(counts == 0):
            counts[np.argmax(counts)] -= 1
            counts[empty] = 1
    return counts.tolist()


def stratified(strata: np.ndarray, count: int) -> np.ndarray:
    """A mask of `count` elements, of which each stratum has its proportion rounded up or down."""
    return _least(rank_in_groups(strata) - _sizes(strata) * (count / len(strata)), count)


def divide(strata: np.ndarray, shares: Sequence[float], main: int) -> np.ndarray:
    """The part of each element. Every stratum is divided by `shares` as nearly as exact totals allow.

    The part `main` gets what the others leave, and those take a stratum's last element only if they must.
    """
    parts = np.full(len(strata), main, np.uint16)
    sizes, left = _sizes(strata), np.arange(len(strata), dtype=np.uint32)
    for part, count in enumerate(apportion(len(strata), shares)):
        if part != main and count:
            ranks = rank_in_groups(strata[left])
            # How far a stratum would be beyond its quota if this element went too.
            excess = ranks - sizes[left] * (count / len(strata))
            excess[ranks == _sizes(strata[left]) - 1] += len(strata)
            taken = _least(excess, count)
            parts[left[taken]] = part
            left = left[~taken]
    return parts


def deal(strata: np.ndarray, count: int) -> np.ndarray:
    """The part of each element. The parts differ by at most one, in all and in every stratum."""
    parts = np.empty(len(strata), np.uint16)
    parts[np.argsort(strata, kind="stable")] = np.arange(len(strata), dtype=np.uint32) % count
    return parts


def _sizes(strata: np.ndarray) -> np.ndarray:
    """For each element, the size of its stratum. Strata are small numbers from 0."""
    return np.bincount(strata).astype(np.uint32)[strata]


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` least values; of equal ones, the first."""
    if not count:
        return np.zeros(len(values), bool)
    bound = np.partition(values, count - 1)[count - 1]
    chosen = values < bound
    chosen[np.flatnonzero(values == bound)[: count - np.count_nonzero(chosen)]] = True
    return chosen
