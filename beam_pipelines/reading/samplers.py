"""Ways to compose batches. They choose indices, so every loader can use them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.batching import partial_fc_batches, pk_batches, range_size
from beam_pipelines.format.shuffling import permutation
from beam_pipelines.reading.loaders.augmenting import size_after
from beam_pipelines.reading.loaders.mining import contrastive_pairs, hard_triplets, spilled
from beam_pipelines.reading.loaders.ranks import deal_batches, rank_batches
from beam_pipelines.reading.loaders.settings import Draw, LoaderSettings, Sampler, check_count
from beam_pipelines.reading.records import Membership, Selection


@dataclass(frozen=True)
class PKBatches(Sampler):
    """Batches of `batch_size / k` different classes, each with `k` adjacent records."""

    k: int = 4

    def __post_init__(self) -> None:
        check_count("k", self.k, 1)

    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        return _grouped(_labelled(self, selection).labels, self.k, settings)


@dataclass(frozen=True)
class ViewBatches(Sampler):
    """Batches of different images, each with all its views adjacent."""

    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        membership = selection.membership
        views = int(np.unique(membership.images, return_counts=True)[1].max())
        if views == 1:
            raise UsageError(f"{selection.records!r} has one view of each image. Convert with --views.")
        return _grouped(membership.images, views, settings)


@dataclass(frozen=True)
class SizeBatches(Sampler):
    """Batches whose images have one size after the loader's `ops`, as for aspect-ratio buckets."""

    one_size = False

    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        sizes, groups = np.unique(selection.records.sizes[selection.indices], axis=0, return_inverse=True)
        if settings.ops:
            resized = [size_after(settings.ops, (width, height)) for width, height in sizes.tolist()]
            groups = np.unique(resized, axis=0, return_inverse=True)[1].ravel()[groups]
        return functools.partial(self._draw, groups.ravel(), settings)

    def _draw(self, groups: np.ndarray, settings: LoaderSettings, seed: int) -> list[np.ndarray]:
        size, order = settings.batch_size, permutation(len(groups), seed, 0)
        order = order[np.argsort(groups[order], kind="stable")]
        batches = []
        for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if settings.remainder != "keep":
                rounded_up = len(group) + (size - 1 if settings.remainder == "repeat" else 0)
                group = np.resize(group, rounded_up // size * size)
            batches += [group[start : start + size] for start in range(0, len(group), size)]
        return [batches[number] for number in deal_batches(permutation(len(batches), seed, 1), settings)]


@dataclass(frozen=True)
class PartialFCBatches(Sampler):
    """Steps whose classes, on all ranks, are from one of `ranges` equal ranges of ids, which take turns."""

    adds = "range"

    ranges: int

    def __post_init__(self) -> None:
        check_count("ranges", self.ranges, 1)

    def classes(self, stored: int) -> int:
        return range_size(stored, self.ranges)

    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        labels, classes = _labelled(self, selection).labels, selection.records.manifest.num_classes
        return functools.partial(self._draw, labels, classes, settings)

    def _draw(
        self, labels: np.ndarray, classes: int, settings: LoaderSettings, seed: int
    ) -> list[np.ndarray]:
        steps = partial_fc_batches(
            labels, classes, self.ranges, settings.batch_size * settings.world_size, seed
        )
        return list(steps[:, settings.rank :: settings.world_size])


@dataclass(frozen=True)
class ContrastivePairs(Sampler):
    """Each record and, by a fair coin, another image of its class or one of another class."""

    members = 2
    adds = "same"

    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        return functools.partial(self._draw, _labelled(self, selection, least_classes=2), settings)

    def _draw(self, membership: Membership, settings: LoaderSettings, seed: int) -> list[np.ndarray]:
        return _shuffled(contrastive_pairs(membership, seed), settings, seed)


@dataclass(frozen=True, eq=False)
class HardTriplets(Sampler):
    """Each record, the least similar image of its class, and the most similar one of another class."""

    members = 3

    embeddings: Any = field(default=None, repr=False)
    """A row for each record that the loader reads, in stored order. By default the stored ones."""
    candidates: int | None = None
    """Search a seeded subset of this size for each partner, instead of everything."""

    def __post_init__(self) -> None:
        if self.candidates is not None:
            check_count("candidates", self.candidates, 1)

    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        membership = _labelled(self, selection, least_classes=2)
        triplets = hard_triplets(self._vectors(selection), membership, self.candidates, settings.seed)
        if not len(triplets):
            raise UsageError(f"HardTriplets needs a class with two images; {selection.records!r} has none.")
        return functools.partial(_shuffled, triplets, settings)

    def _vectors(self, selection: Selection) -> Callable[[np.ndarray], np.ndarray]:
        records, indices = selection
        if self.embeddings is not None:
            given = np.asarray(self.embeddings)
            if given.ndim != 2 or len(given) != len(indices):
                raise UsageError(
                    f"embeddings needs a row for each record that is read, here {len(indices):,}, not the "
                    f"shape {given.shape}. Make them with shuffle=False and the same fold."
                )
            return given.__getitem__
        if records.manifest.embedding is None:
            raise UsageError(f"{records.root} has no embeddings. Give some, or convert with --teacher.")
        stored = (record.embedding for record in records.stream(map(int, indices)))
        return spilled(stored, len(indices), records.manifest.embedding.size).__getitem__


def _labelled(sampler: Sampler, selection: Selection, least_classes: int = 1) -> Membership:
    membership = selection.membership
    if len(np.unique(membership.labels[membership.labels >= 0])) < least_classes:
        lacks = "labels" if least_classes == 1 else "labels of two classes or more"
        raise UsageError(f"{type(sampler).__name__} needs {lacks}, which {selection.records!r} lacks.")
    return membership


def _grouped(owners: np.ndarray, size: int, settings: LoaderSettings) -> Draw:
    if settings.batch_size % size:
        raise UsageError(f"batch_size={settings.batch_size} cannot hold groups of {size}. Use a multiple.")
    return functools.partial(_dealt_groups, owners, size, settings)


def _dealt_groups(owners: np.ndarray, size: int, settings: LoaderSettings, seed: int) -> list[np.ndarray]:
    return deal_batches(pk_batches(owners, settings.batch_size // size, size, seed), settings)


def _shuffled(rows: np.ndarray, settings: LoaderSettings, seed: int) -> list[np.ndarray]:
    return rank_batches(rows[permutation(len(rows), seed)], settings)
