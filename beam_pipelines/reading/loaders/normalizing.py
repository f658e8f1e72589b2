"""What is subtracted from pixels, and what they are divided by."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import permutation
from beam_pipelines.reading.dataset import Dataset
from beam_pipelines.reading.loaders.folds import Selection, select_training
from beam_pipelines.reading.loaders.settings import LoaderSettings, check_choice

_FIXED = {"unit": (0, 255), "signed": (127.5, 127.5)}


class Statistics(NamedTuple):
    """For each channel, on the scale 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def measure(selection: Selection, channels: int, samples: int | None) -> Statistics:
    """Over the pixels of `samples` records, or of all. It is always the same sample, whatever the seed."""
    dataset, indices = selection
    if samples is None:
        records = dataset._shards.stream(map(int, indices))
    else:
        records = dataset._shards.fetch(np.sort(indices[permutation(len(indices), 0)[:samples]]).tolist())
    counts = np.zeros((channels, 256), np.int64)
    for record in records:
        for channel, plane in enumerate(record.pixels(channels).reshape(-1, channels).T):
            counts[channel] += np.bincount(plane, minlength=256)
    shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256)
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return Statistics(tuple(mean.tolist()), tuple(std.tolist()))


def shift_and_scale(dataset: Dataset, settings: LoaderSettings, channels: int) -> np.ndarray | None:
    """Two float32 rows, mean and deviation; None where nothing fixed applies."""
    asked = settings.normalize
    if asked is None or isinstance(asked, str):
        check_choice("normalize", asked, (None, *_FIXED, "dataset", "image"))
        if asked is None or asked == "image":
            return None
        if asked == "dataset":
            asked = measure(select_training(dataset, settings), channels, settings.statistics_samples)
        else:
            asked = _FIXED[asked]
    try:
        mean, std = (np.broadcast_to(np.asarray(row, np.float32), channels) for row in asked)
    except (TypeError, ValueError):
        raise UsageError(
            f"normalize takes a name or (mean, std), each one number or {channels}, not {asked!r}."
        ) from None
    # A constant channel, such as an opaque alpha, is only shifted.
    return np.stack([mean, np.where(std == 0, np.float32(1), std)])
