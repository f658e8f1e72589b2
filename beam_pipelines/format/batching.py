"""Batches for metric learning, from labels alone. Stored orders and the loaders' samplers share them.

Each function gives indices into `labels`, a row for each batch. No index comes twice, and samples with a
negative label are left out.
"""

from __future__ import annotations

import bisect

import numpy as np

from beam_pipelines.format.shuffling import permutation, rank_in_groups

_NO_BATCHES = np.empty((0, 1), np.int64)


def pk_batches(labels: np.ndarray, classes: int, images: int, seed: int) -> np.ndarray:
    """As many batches as can be had of `classes` different classes, each with `images` adjacent samples."""
    if classes * images > len(labels):
        return _NO_BATCHES
    groups = _full_groups(labels, images, seed)
    _, owners, sizes = np.unique(labels[groups[:, 0]], return_inverse=True, return_counts=True)

    def too_many(count: int) -> bool:
        # A class can give each batch only one group.
        return int(np.minimum(sizes, count).sum()) < count * classes

    count = bisect.bisect_left(range(len(groups) // classes + 1), True, key=too_many) - 1
    if not count:
        return _NO_BATCHES
    usable = np.flatnonzero(rank_in_groups(owners) < count)
    chosen = usable[permutation(len(usable), seed, 1)[: count * classes]]
    chosen = chosen[np.argsort(permutation(len(sizes), seed, 2)[owners[chosen]], kind="stable")]
    dealt = _deal(chosen.reshape(classes, count), owners, seed)
    return groups[dealt.T].reshape(count, classes * images)


def partial_fc_batches(labels: np.ndarray, num_classes: int, ranges: int, size: int, seed: int) -> np.ndarray:
    """Batches of `size` from one range of class ids each. The ranges take turns for as long as they last."""
    if size > len(labels):
        return _NO_BATCHES
    owners = np.where(labels < 0, -1, labels // range_size(num_classes, ranges))
    batches = _full_groups(owners, size, seed)
    return batches[np.argsort(rank_in_groups(owners[batches[:, 0]]), kind="stable")]


def range_size(num_classes: int, ranges: int) -> int:
    """How many class ids each range has. The last may have fewer."""
    return max(1, -(-num_classes // ranges))


def _full_groups(owners: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Each owner's samples, shuffled and cut into rows of `size`, less the remainder. Owners ascend."""
    order = permutation(len(owners), seed, 0)
    order = order[owners[order] >= 0]
    order = order[np.argsort(owners[order], kind="stable")]
    _, starts, counts = np.unique(owners[order], return_index=True, return_counts=True)
    ends = np.repeat(starts + counts // size * size, counts)
    return order[np.arange(len(order)) < ends].reshape(-1, size)


def _deal(hands: np.ndarray, owners: np.ndarray, seed: int) -> np.ndarray:
    """Shuffles each row so that no column has an owner twice.

    An owner's groups are consecutive and at most a row long, so only the one that opens a row can have been
    dealt before, and only in the row above.
    """
    dealt = np.empty_like(hands)
    for number, hand in enumerate(hands):
        opener, columns = owners[hand[0]], permutation(len(hand), seed, 3, number)
        free = columns[owners[dealt[number - 1, columns]] != opener] if number else columns
        first = free[: np.count_nonzero(owners[hand] == opener)]
        rest = np.setdiff1d(columns, first)
        dealt[number, np.concatenate([first, rest[permutation(len(rest), seed, 4, number)]])] = hand
    return dealt
