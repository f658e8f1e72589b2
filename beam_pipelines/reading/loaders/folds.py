"""Which records a loader reads, and which count as its training data."""

from __future__ import annotations

import dataclasses

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.balance import FREE, Holdings, balance
from beam_pipelines.format.families import join_families
from beam_pipelines.reading.loaders.settings import LoaderSettings
from beam_pipelines.reading.records import Membership, Records, Selection, fold_splits, training_splits


def select(records: Records, settings: LoaderSettings) -> Selection:
    if settings.fold is None:
        return Selection(records, np.arange(len(records)))
    stored = fold_splits(records.manifest)
    if set(records.splits) & set(stored.values()):
        return _stored_folds(records, stored, settings)
    if settings.folds is None or settings.fold >= settings.folds:
        raise UsageError(f"fold={settings.fold} needs folds, the number of folds, to be above it.")
    families, membership = records.families, records.membership
    if records.paired:  # Both images go where the first does.
        membership = membership.at(np.arange(len(records)) // 2 * 2)
    is_held = assign_folds(membership, families, settings.folds) == settings.fold
    if is_held.all() or not is_held.any():
        raise UsageError(f"{records.root} has too few images or families for folds={settings.folds}.")
    return Selection(records, np.flatnonzero(is_held == settings.held_out))


def select_training(records: Records, settings: LoaderSettings) -> Selection:
    """The records that a model which is shown `records` was trained on."""
    splits = training_splits(records.manifest)
    if not splits and settings.fold is None:
        raise UsageError(
            f"{records.root} has no split 'train' to take statistics from. "
            "Give normalize=open_dataset(path, split).statistics() for the split that you train on."
        )
    return select(records.of(splits or records.splits), dataclasses.replace(settings, held_out=False))


def assign_folds(membership: Membership, families: np.ndarray, folds: int) -> np.ndarray:
    """Each record's fold. Images are dealt in turn, class after class, so folds are even and stratified.

    Where a family has several images, the folds are as even as the families allow. No seed takes part:
    two loaders with different seeds must still agree on what is held out.
    """
    _, firsts, image_of = np.unique(membership.images, return_index=True, return_inverse=True)
    # Numbering the families by their least key makes the folds independent of the order of the records.
    units = np.unique(join_families(len(firsts), [families[firsts] + 1]), return_inverse=True)[1]
    if len(sizes := np.bincount(units)) == len(firsts):
        return np.argsort(np.argsort(membership.labels[firsts], kind="stable"))[image_of] % folds
    held = Holdings.of(units, np.unique(membership.labels[firsts], return_inverse=True)[1])
    return balance(sizes, held, [1] * folds, np.full(len(sizes), FREE), np.arange(0))[units][image_of]


def _stored_folds(records: Records, stored: dict[int, str], settings: LoaderSettings) -> Selection:
    if len(records.splits) < len(stored):
        raise UsageError(f"fold chooses among all the folds of {records.root}. Open it without a split.")
    if settings.fold not in stored or settings.folds not in (None, len(stored)):
        raise UsageError(
            f"{records.root} was written with the folds {list(stored)}. Name one, and leave out folds."
        )
    names = [name for number, name in stored.items() if (number == settings.fold) == settings.held_out]
    chosen = records.of(names)
    return Selection(chosen, np.arange(len(chosen)))
