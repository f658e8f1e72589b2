"""Batches of NumPy arrays, for JAX or no framework."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from beam_pipelines.reading.loaders.batches import Arrays, in_threads, make_batch
from beam_pipelines.reading.loaders.loader import Loader


class NumpyBatches:
    """Ready batches, made by threads; each pass is the next epoch."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._next = loader.settings.epoch, loader.settings.step

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Makes the next pass this epoch, less its first `step` batches."""
        self._loader.check_start(epoch, step)
        self._next = epoch, step

    def __iter__(self) -> Iterator[Any]:
        loader, (epoch, step) = self._loader, self._next
        loader.follow_group()
        self._next = epoch + 1, 0
        make = functools.partial(make_batch, loader, Arrays(), epoch)
        return in_threads(make, loader.schedule.read(epoch, done=step), loader.threads)
