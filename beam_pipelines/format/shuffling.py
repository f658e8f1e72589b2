"""Ordering and picking, the same on every machine and with every version of NumPy: randomness is a hash."""

from __future__ import annotations

import numpy as np


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step: a bijection of uint64 in which every bit affects every other."""
    mixed = values.astype(np.uint64)
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def permutation(count: int, *seeds: int) -> np.ndarray:
    """The numbers below `count` in an order that `seeds` decide."""
    salt = np.zeros(1, np.uint64)
    for seed in seeds:
        salt = mix(salt ^ np.uint64(seed % 2**64))
    return np.argsort(mix(np.arange(count, dtype=np.uint64) ^ salt))


def spaced(total: int, count: int) -> list[int]:
    """Up to `count` evenly spaced numbers below `total`."""
    count = min(count, total)
    return [(2 * step + 1) * total // (2 * count) for step in range(count)]


def stable_order(hashes: np.ndarray) -> np.ndarray:
    """A stable argsort. NumPy's other one is several times as fast, and the same where no two are equal."""
    order = np.argsort(hashes)
    ordered = hashes[order]
    return np.argsort(hashes, kind="stable") if (ordered[1:] == ordered[:-1]).any() else order


def first_equal(values: np.ndarray) -> np.ndarray:
    """For each value, the place of the first that equals it."""
    order, firsts = np.argsort(values), np.empty(len(values), np.intp)
    ordered = values[order]
    starts = np.flatnonzero(np.append(len(values) > 0, ordered[1:] != ordered[:-1]))
    firsts[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(values)))
    return firsts


def rank_in_groups(groups: np.ndarray) -> np.ndarray:
    """For each element, how many equal ones come before it."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks
