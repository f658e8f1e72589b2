"""Batches for PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from beam_pipelines.errors import UsageError
from beam_pipelines.format.record import Record
from beam_pipelines.reading.loaders.loader import MIXED_FIELDS, UNEQUAL_SIZES, Loader
from beam_pipelines.reading.loaders.settings import check_count

MOST_WORKERS = 255


class TorchBatches(IterableDataset):
    """Ready batches; each pass is the next epoch. For workers, wrap it in `DataLoader(batch_size=None)`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        # Workers get copies of this object, so what they count must be in shared memory. Each has a cell of
        # its own, by the size of its team and its place there, and so none needs a lock.
        self._passes = torch.zeros((MOST_WORKERS + 1, MOST_WORKERS), dtype=torch.int32).share_memory_()
        self._first_epoch = torch.tensor(loader.settings.epoch).share_memory_()

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch."""
        check_count("epoch", epoch, 0)
        self._passes.zero_()
        self._first_epoch.fill_(epoch)

    def __iter__(self) -> Iterator[Any]:
        # Not a generator: a worker that is never asked for a batch must count the pass too.
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if workers > MOST_WORKERS:
            raise UsageError(f"num_workers can be at most {MOST_WORKERS}, not {workers}.")
        by_other_teams = self._passes[:workers, 0].sum() + self._passes[workers + 1 :, 0].sum()
        epoch = int(self._first_epoch + by_other_teams + self._passes[workers, worker])
        self._passes[workers, worker] += 1
        batches = self._loader.schedule.read(epoch, worker, workers)
        return (make_batch(self._loader, records, epoch, step) for step, records in batches)


def make_batch(loader: Loader, records: list[Record], epoch: int, step: int) -> Any:
    batch: dict[str, Any] = {}
    for name in loader.stored_fields:
        if name == "image":
            batch[name] = _normalized(_images(loader, records), loader)
        elif name in ("key", "text"):
            batch[name] = [getattr(record, name) or "" for record in records]
        else:
            batch[name] = torch.from_numpy(loader.numbers(name, records))
    if "label" in batch:
        batch |= loader.label_fields(batch["label"], _one_hot)
    if loader.settings.mixup:
        weights, partners = map(torch.from_numpy, loader.draw_mixup(epoch, step, len(records)))
        for name in batch.keys() & MIXED_FIELDS:
            values = batch[name].float()
            batch[name] = values[partners].lerp_(values, weights.view(-1, *[1] * (values.ndim - 1)))
    if loader.members > 1:
        batch |= {name: _in_rows(batch[name], loader.members) for name in batch.keys() - {"same"}}
    return loader.arrange(batch)


def torch_mapped(map_image: Callable[[Any], Any], pixels: np.ndarray) -> np.ndarray:
    with torch.random.fork_rng(devices=[]):  # A trial must not change what the user's seed gives.
        return torch.as_tensor(map_image(torch.from_numpy(pixels).permute(2, 0, 1))).float().numpy(force=True)


def _images(loader: Loader, records: list[Record]) -> torch.Tensor:
    images = [torch.from_numpy(record.pixels(loader.channels)).permute(2, 0, 1) for record in records]
    if loader.settings.map_image:
        images = [torch.as_tensor(loader.settings.map_image(image)) for image in images]
    for record, image in zip(records, images, strict=True):
        if image.shape != images[0].shape:
            shapes = f"{record.key} is {list(image.shape)} and {records[0].key} is {list(images[0].shape)}"
            raise UsageError(f"{shapes}. {UNEQUAL_SIZES}")
    return torch.stack(images).contiguous()


def _normalized(images: torch.Tensor, loader: Loader) -> torch.Tensor:
    if loader.settings.normalize is None:
        return images
    images = images.float()
    if loader.shift_and_scale is not None:
        mean, std = torch.from_numpy(loader.shift_and_scale)[..., None, None]
    else:
        std, mean = torch.std_mean(images, dim=(1, 2, 3), correction=0, keepdim=True)
        std = std.clamp(min=images[0].numel() ** -0.5)
    return images.sub_(mean).div_(std)


def _one_hot(labels: torch.Tensor, classes: int) -> torch.Tensor:
    return (labels[:, None] == torch.arange(classes)).float()


def _in_rows(values: Any, members: int) -> Any:
    if isinstance(values, list):
        return [values[start : start + members] for start in range(0, len(values), members)]
    return values.unflatten(0, (-1, members))
