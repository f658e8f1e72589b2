"""How an epoch is shared among ranks. Every rank works this out alone, and all agree."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.reading.loaders.settings import LoaderSettings


def torch_group() -> tuple[int, int] | None:
    """The rank and world size under `torch.distributed`. Until its group exists, the launcher's count."""
    if not (torch := sys.modules.get("torch")):
        return None
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if torch.utils.data.get_worker_info():  # A worker keeps what its parent found.
        return None
    rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None


def share_of(given: Mapping[str, int], group: tuple[int, int] | None) -> dict[str, int]:
    """The keywords `rank` and `world_size`: those that were given, and the others from the group."""
    rank, size = group if group and given.get("world_size") != 1 else (0, 1)
    if size > 1 and "rank" not in given and given.get("world_size", size) != size:
        raise UsageError(
            f"world_size={given['world_size']} is not that of the process group, {size}. Give rank too."
        )
    return {"rank": rank, "world_size": size, **given}


def batch_sizes(count: int, settings: LoaderSettings) -> np.ndarray:
    """The size of every batch of an epoch of `count` samples: a row for each rank, a column for each step."""
    size, ranks = settings.batch_size, settings.world_size
    full, left = divmod(count, size * ranks)
    steps = full + (left > 0 and settings.remainder != "drop")
    if not steps:
        raise UsageError(
            f"{count} samples do not fill one step of {ranks} x {size}. "
            "Lower batch_size, or use remainder='repeat'."
        )
    sizes = np.full((ranks, steps), size)
    if left and settings.remainder == "keep":
        sizes[:, -1] = left // ranks + (np.arange(ranks) < left % ranks)
        if left < ranks:
            if not full or size == 1:
                raise UsageError(
                    f"{count} samples cannot give {ranks} ranks equally many batches of at most {size}. "
                    "Use remainder='repeat' or 'drop'."
                )
            # An empty batch would give a loss of NaN, so these ranks halve the one before.
            sizes[left:, -2:] = size - size // 2, size // 2
    return sizes


def rank_batches(order: np.ndarray, settings: LoaderSettings) -> list[np.ndarray]:
    """This rank's batches: one unbroken stretch of `order`, so that it can be read as a stream."""
    sizes = batch_sizes(len(order), settings)
    own = sizes[settings.rank]
    places = (sizes[: settings.rank].sum() + np.arange(own.sum())) % len(order)
    return np.split(order[places], np.cumsum(own)[:-1])


def deal_batches(batches: np.ndarray, settings: LoaderSettings) -> list[np.ndarray]:
    """This rank's share of batches that must stay whole. Those left over are dropped, or others repeated."""
    steps, left = divmod(len(batches), settings.world_size)
    steps += left > 0 and settings.remainder == "repeat"
    return list(batches[(np.arange(steps) * settings.world_size + settings.rank) % max(1, len(batches))])
