"""Batches and samples for PyTorch."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    ChainDataset,
    Dataset,
    IterableDataset,
    default_collate,
    default_convert,
    get_worker_info,
)
from torch.utils.data._utils.collate import default_collate_fn_map

from beam_pipelines.errors import UsageError
from beam_pipelines.reading.loaders.batches import Arrays, in_threads, make_batch
from beam_pipelines.reading.loaders.loader import Loader
from beam_pipelines.reading.loaders.ranks import torch_group

MOST_WORKERS = 255


class Tensors(Arrays):
    channel_axis = -3

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def array(self, tensor: Any) -> np.ndarray:
        tensor = torch.as_tensor(tensor)
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def torch_mapped(map_image: Callable[[Any], Any], pixels: np.ndarray) -> np.ndarray:
    with torch.random.fork_rng(devices=[]):  # A trial must not change what the user's seed gives.
        return Tensors().mapped(map_image, pixels)


class TorchBatches(IterableDataset):
    """Ready batches; each pass is the next epoch. For workers, wrap it in a `DataLoader`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        # Workers get copies of this object, so what they count must be in shared memory. Each has a cell of
        # its own, by the size of its team and its place there, and so none needs a lock.
        self._passes = torch.zeros((MOST_WORKERS + 1, MOST_WORKERS), dtype=torch.int32).share_memory_()
        self._start = torch.tensor([loader.settings.epoch, loader.settings.step]).share_memory_()

    def __len__(self) -> int:
        return len(self._loader)

    def __add__(self, other: Any) -> ChainDataset:
        return _Chain([self, other])

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Makes the next pass this epoch, less its first `step` batches."""
        self._loader.check_start(epoch, step)
        self._passes.zero_()
        self._start.copy_(torch.tensor([epoch, step]))

    def __iter__(self) -> Iterator[Any]:
        # Not a generator: a worker that is never asked for a batch must count the pass too.
        loader, info = self._loader, get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if workers > MOST_WORKERS:
            raise UsageError(f"num_workers can be at most {MOST_WORKERS}, not {workers}.")
        loader.follow_group()
        by_other_teams = self._passes[:workers, 0].sum() + self._passes[workers + 1 :, 0].sum()
        passes, (epoch, step) = int(by_other_teams + self._passes[workers, worker]), self._start.tolist()
        self._passes[workers, worker] += 1
        stored = loader.schedule.read(epoch + passes, worker, workers, done=0 if passes else step)
        make = functools.partial(make_batch, loader, Tensors(), epoch + passes)
        batches = in_threads(make, stored, loader.settings.threads or 0)
        # A DataLoader tells its dataset nothing, but the caller behind any chains is its own fetcher.
        frame = sys._getframe(1)
        while isinstance(caller := frame.f_locals.get("self"), ChainDataset) and frame.f_back:
            frame = frame.f_back
        return map(_Whole, batches) if getattr(caller, "collate_fn", None) is default_collate else batches


class _Chain(ChainDataset):
    """It starts all its parts at once, so that every worker counts a pass that is abandoned midway."""

    def __add__(self, other: Any) -> ChainDataset:
        return _Chain([self, other])

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain(*map(iter, self.datasets))


@dataclass
class _Whole:
    """A batch on its way through the `default_collate` of a DataLoader, which would add an axis to it."""

    batch: Any


def _unwrapped(items: list[_Whole], **_: Any) -> Any:
    if len(items) > 1:
        raise UsageError(
            "torch_dataset makes the batches, so give batch_size to it and not to the DataLoader. "
            "Or use torch_samples, which leaves batching to the DataLoader."
        )
    return default_convert(items[0].batch)


default_collate_fn_map[_Whole] = _unwrapped


class TorchSamples(Dataset):
    """Single samples by index, for PyTorch's own samplers. Each time a sample is read is its next epoch."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        # In shared memory, because workers are made anew for each epoch, and are not told its number.
        self._epochs = torch.full((len(self),), loader.settings.epoch, dtype=torch.int32).share_memory_()
        self._parents_group = torch_group() or (0, 1)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group.
        return self.__dict__ | {"_parents_group": torch_group() or self._parents_group}

    def __len__(self) -> int:
        return len(self._loader.schedule.selection.indices)

    @functools.cached_property
    def targets(self) -> list[int]:
        """Each sample's label, or -1, as `ImageFolder` has them. It costs one pass over the shards."""
        return self._loader.schedule.selection.membership.labels.tolist()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next reading of every sample this epoch's."""
        self._loader.check_start(epoch, 0)
        self._epochs.fill_(epoch)

    def __getitem__(self, index: int) -> Any:
        loader, index = self._loader, operator.index(index)
        records, indices = loader.schedule.selection
        record, epoch = records[int(indices[index])], int(self._epochs[index])
        self._epochs[index] = epoch + 1
        # Each rank counts only its own readings, and a sample moves between ranks, so they share no draws.
        rank, ranks = torch_group() or self._parents_group
        batch = make_batch(loader, Tensors(), epoch * ranks + rank, 0, [record])
        return _first_row(batch) if loader.settings.views == 1 else batch


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _first_row(rows) for key, rows in batch.items()}
    return tuple(map(_first_row, batch)) if isinstance(batch, tuple) else batch[0]
