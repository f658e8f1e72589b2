"""Dealing out units that cannot be cut, such as a patient's images, as near to their shares as they allow.

Nearness is the chi-square distance from the shares, over the units' sizes and what they hold of each class.
Units are placed one by one where they add least to it, and then some are moved or swapped while that helps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FREE = -1

_MOST_SWAPPED = 300
_SLACK = 30
"""While units are placed, sizes weigh this much less, so that classes have a say."""


@dataclass(frozen=True)
class Holdings:
    """The unit `units[i]` holds `counts[i]` of the kind `kinds[i]`. Sorted by unit."""

    units: np.ndarray
    kinds: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, units: np.ndarray, kinds: np.ndarray) -> Holdings:
        """From the unit and the kind of each thing. Kinds are small numbers from 0."""
        width = int(kinds.max(initial=0)) + 1
        pairs, counts = np.unique(units.astype(np.int64) * width + kinds, return_counts=True)
        return cls(pairs // width, pairs % width, counts)


def balance(
    sizes: np.ndarray, held: Holdings, shares: Sequence[float], fixed: np.ndarray, everywhere: np.ndarray
) -> np.ndarray:
    """The part of each unit, of which the largest gets the first pick. `fixed` has a unit's part, or FREE.

    Every part gets some of the kinds `everywhere`, if there are enough. Units come shuffled.
    """
    weights = np.array(shares) / sum(shares)
    parts = fixed.astype(np.int64)
    totals = np.bincount(held.kinds, held.counts)
    _spread_rare(parts, sizes, held, weights, everywhere[np.argsort(totals[everywhere], kind="stable")])
    free = np.flatnonzero(parts == FREE)
    _place(parts, free, sizes, held, weights)
    _improve(parts, free[:_MOST_SWAPPED], sizes, held, weights)
    for part in np.setdiff1d(np.arange(len(weights)), parts):
        if len(spare := free[np.bincount(parts)[parts[free]] > 1]):
            parts[spare[np.argmin(sizes[spare])]] = part
    return parts


def _spread_rare(
    parts: np.ndarray, sizes: np.ndarray, held: Holdings, weights: np.ndarray, kinds: np.ndarray
) -> None:
    """Gives each part that has room a unit of each of `kinds`, in their order."""
    room = np.ceil(np.round(weights * sizes.sum(), 9)) - _loads(parts, sizes, len(weights))
    by_kind = np.argsort(held.kinds, kind="stable")
    starts = np.searchsorted(held.kinds[by_kind], np.arange(held.kinds.max() + 2))
    for kind in kinds.tolist():
        units = held.units[by_kind[starts[kind] : starts[kind + 1]]]
        for part in np.argsort(-weights, kind="stable").tolist():
            fitting = units[(parts[units] == FREE) & (sizes[units] <= room[part])]
            if len(fitting) and part not in parts[units]:
                parts[fitting[0]] = part
                room[part] -= sizes[fitting[0]]


def _place(
    parts: np.ndarray, free: np.ndarray, sizes: np.ndarray, held: Holdings, weights: np.ndarray
) -> None:
    """Large units go first. The rest go class by class, so that each class is dealt out in proportion."""
    totals, have = np.bincount(held.kinds, held.counts), _contents(parts, held, len(weights))
    loads = _loads(parts, sizes, len(weights))
    starts = np.searchsorted(held.units, np.arange(len(sizes) + 1))
    rarest = np.minimum.reduceat(totals[held.kinds] * len(totals) + held.kinds, starts[:-1])
    rarest[sizes * _SLACK > weights.min() * sizes.sum()] = 0
    stress = max(1, len(sizes) / _SLACK) / sizes.sum()
    for unit in free[np.lexsort((-sizes[free], rarest[free]))].tolist():
        its, size = slice(starts[unit], starts[unit + 1]), sizes[unit]
        kinds, counts = held.kinds[its], held.counts[its, None]
        cost = (counts / totals[kinds, None] * (2 * have[kinds] + counts)).sum(axis=0)
        parts[unit] = part = ((cost + stress * size * (2 * loads + size)) / weights).argmin()
        have[kinds, part] += counts[:, 0]
        loads[part] += size


def _improve(
    parts: np.ndarray, units: np.ndarray, sizes: np.ndarray, held: Holdings, weights: np.ndarray
) -> None:
    """Makes the best swap among `units` until none helps. A move is a swap with an empty unit."""
    count, mine = len(weights), np.isin(held.units, units)
    kinds, columns = np.unique(held.kinds[mine], return_inverse=True)
    vectors = np.zeros((len(units) + count, len(kinds) + 1))
    vectors[np.searchsorted(units, held.units[mine]), columns] = held.counts[mine]
    vectors[: len(units), -1] = sizes[units]
    have = np.vstack([_contents(parts, held, count)[kinds], _loads(parts, sizes, count)]).T
    scale = np.append(1 / np.bincount(held.kinds, held.counts)[kinds], len(sizes) / sizes.sum())
    # Not `@`, whose rounding differs from machine to machine.
    products = np.einsum("if,jf->ij", vectors * scale, vectors)
    distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    where = np.append(parts[units], np.arange(count))
    for _ in range(len(units)):
        pull = np.einsum("if,kf->ki", vectors * scale, have / weights[:, None])[where]
        half = 2 * (pull - pull.diagonal()[:, None]) + distances / weights[where, None]
        change = np.round(half + half.T, 6) * (where[:, None] != where)
        one, other = np.unravel_index(change.argmin(), change.shape)
        if change[one, other] >= 0:
            break
        have[where[one]] += vectors[other] - vectors[one]
        have[where[other]] += vectors[one] - vectors[other]
        where[[one, other]] = where[[other, one]]
        where[len(units) :] = np.arange(count)
    parts[units] = where[: len(units)]


def _loads(parts: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(parts[parts != FREE], sizes[parts != FREE], count).astype(float)


def _contents(parts: np.ndarray, held: Holdings, count: int) -> np.ndarray:
    """How much of each kind each part has."""
    have, placed = np.zeros((held.kinds.max() + 1, count)), parts[held.units] != FREE
    np.add.at(have, (held.kinds[placed], parts[held.units[placed]]), held.counts[placed])
    return have
