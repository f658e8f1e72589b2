"""Partners for each record. A partner is always another image, never a view of the same one."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable

import numpy as np

from beam_pipelines.reading.records import Membership

# Similarities are held for this many anchors by this many candidates: 16 MB.
ANCHORS, CANDIDATES = 1024, 4096

Vectors = Callable[[np.ndarray], np.ndarray]
"""The embeddings of some records."""


def contrastive_pairs(membership: Membership, seed: int) -> np.ndarray:
    """A row for each labelled record: itself and its partner. The only image of a class gets a stranger."""
    order = _by_class(membership)
    labels, images = membership.at(order)
    class_start, class_size = _runs(labels)
    own_start, own_size = _runs(images)
    chance = np.random.default_rng(seed)
    same = (chance.random(len(order)) < 0.5) & (class_size > own_size)
    # Either way, the partner is drawn from a stretch of `order` with a hole in it.
    start, size = np.where(same, class_start, 0), np.where(same, class_size, len(order))
    hole, hole_size = np.where(same, own_start, class_start), np.where(same, own_size, class_size)
    drawn = start + chance.integers(size - hole_size)
    return np.stack([order, order[drawn + hole_size * (drawn >= hole)]], axis=1)


def hard_triplets(vectors: Vectors, membership: Membership, candidates: int | None, seed: int) -> np.ndarray:
    """Rows of anchor, positive and negative, by cosine similarity, for each record that has a positive."""
    order, chance = _by_class(membership), np.random.default_rng(seed)

    def partners(group: np.ndarray, owners: np.ndarray, sign: int) -> np.ndarray:
        found = []
        for anchors in _blocks(group, ANCHORS):
            pool = group
            if candidates and candidates < len(group):
                # The two ends differ in owner if any two do, so every anchor keeps a possible partner.
                pool = np.append(chance.choice(group, candidates, replace=False), group[[0, -1]])
            found.append(_extreme(vectors, anchors, pool, owners, sign))
        return np.concatenate(found)

    classes = np.split(order, np.flatnonzero(np.diff(membership.labels[order])) + 1)
    positives = np.concatenate([partners(members, membership.images, -1) for members in classes])
    return np.stack([order, positives, partners(order, membership.labels, 1)], axis=1)[positives >= 0]


def spilled(rows: Iterable[np.ndarray | None], count: int, size: int) -> np.ndarray:
    """The rows as an array that lives in a nameless temporary file."""
    with tempfile.TemporaryFile() as file:
        array = np.memmap(file, np.float32, "w+", shape=(count, size))
    for number, row in enumerate(rows):
        array[number] = np.nan if row is None else row.ravel()
    return array


def _extreme(
    vectors: Vectors, anchors: np.ndarray, pool: np.ndarray, owners: np.ndarray, sign: int
) -> np.ndarray:
    """For each anchor, the most (`sign` 1) or least similar of `pool` that has another owner; else -1."""
    queries = sign * _unit(vectors(anchors))
    best, scores = np.full(len(anchors), -1), np.full(len(anchors), -np.inf)
    for block in _blocks(pool, CANDIDATES):
        similarity = queries @ _unit(vectors(block)).T
        similarity[owners[anchors, None] == owners[block]] = -np.inf
        top = similarity.max(axis=1)
        best = np.where(top > scores, block[similarity.argmax(axis=1)], best)
        scores = np.maximum(top, scores)
    return best


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    vectors = np.where(np.isfinite(vectors), vectors, 0)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _by_class(membership: Membership) -> np.ndarray:
    """The labelled records, with each class together and each image's views together."""
    order = np.lexsort((membership.images, membership.labels))
    return order[membership.labels[order] >= 0]


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each element, the start and length of its run of equal ones."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    sizes = np.diff(starts, append=len(values))
    return np.repeat(starts, sizes), np.repeat(sizes, sizes)


def _blocks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]
