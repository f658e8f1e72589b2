"""Which records a loader reads, and which count as its training data."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.reading.dataset import Dataset, fold_splits, open_dataset
from beam_pipelines.reading.loaders.columns import Columns
from beam_pipelines.reading.loaders.settings import LoaderSettings


class Selection(NamedTuple):
    dataset: Dataset
    indices: np.ndarray
    """Ascending."""

    @property
    def is_whole(self) -> bool:
        return len(self.indices) == len(self.dataset)

    @property
    def columns(self) -> Columns:
        return self.dataset._columns.at(self.indices)


def select(dataset: Dataset, settings: LoaderSettings) -> Selection:
    if settings.fold is None:
        return Selection(dataset, np.arange(len(dataset)))
    stored = fold_splits(dataset.manifest)
    if set(dataset.splits) & set(stored.values()):
        return _stored_folds(dataset, stored, settings)
    if settings.folds is None or settings.fold >= settings.folds:
        raise UsageError(f"fold={settings.fold} needs folds, the number of folds, to be above it.")
    is_held = assign_folds(dataset._columns, settings.folds) == settings.fold
    if is_held.all() or not is_held.any():
        raise UsageError(f"{dataset.path} has too few images for folds={settings.folds}.")
    return Selection(dataset, np.flatnonzero(is_held == settings.held_out))


def select_training(dataset: Dataset, settings: LoaderSettings) -> Selection:
    """The records that a model which is shown `dataset` was trained on."""
    manifest = dataset.manifest
    if len(manifest.splits) == 1 or "train" in manifest.splits or fold_splits(manifest):
        training = open_dataset(dataset.path)
    elif settings.fold is not None:
        training = dataset
    else:
        raise UsageError(
            f"{dataset.path} has no split 'train' to take statistics from. "
            "Give normalize=open_dataset(path, split).statistics() for the split that you train on."
        )
    if training.splits == dataset.splits:
        training = dataset  # It may have scanned its columns already.
    return select(training, dataclasses.replace(settings, held_out=False))


def assign_folds(columns: Columns, folds: int) -> np.ndarray:
    """Each record's fold. Images are dealt in turn, class after class, so folds are even and stratified.

    No seed takes part: two loaders with different seeds must still agree on what is held out.
    """
    _, firsts, image_of = np.unique(columns.images, return_index=True, return_inverse=True)
    turns = np.argsort(np.argsort(columns.labels[firsts], kind="stable"))
    return turns[image_of] % folds


def _stored_folds(dataset: Dataset, stored: dict[int, str], settings: LoaderSettings) -> Selection:
    if len(dataset.splits) < len(stored):
        raise UsageError(f"fold chooses among all the folds of {dataset.path}. Open it without a split.")
    if settings.fold not in stored or settings.folds not in (None, len(stored)):
        raise UsageError(
            f"{dataset.path} was written with the folds {list(stored)}. Name one, and leave out folds."
        )
    names = [name for number, name in stored.items() if (number == settings.fold) == settings.held_out]
    chosen = Dataset(dataset.path, dataset.manifest, *names)
    return Selection(chosen, np.arange(len(chosen)))
