"""What is subtracted from pixels, and what they are divided by."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import permutation
from beam_pipelines.reading.loaders.folds import select_training
from beam_pipelines.reading.loaders.settings import LoaderSettings, check_choice
from beam_pipelines.reading.records import Records, Selection

_FIXED = {"unit": (0, 255), "signed": (127.5, 127.5)}
_PROBED_RECORDS = 16
_BRIGHTEST_SCALED = 8
"""Pixels that were scaled to 0..1, or standardised, stay below this."""

Mapper = Callable[[Callable[[Any], Any], np.ndarray], np.ndarray]
"""Gives `map_image` an array of pixels as its framework would, and returns the result as an array."""


class Statistics(NamedTuple):
    """For each channel, on the scale 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def measure(selection: Selection, channels: int, samples: int | None) -> Statistics:
    """Over the pixels of `samples` records, or of all. It is always the same sample, whatever the seed."""
    records, indices = selection
    if samples is None:
        measured = records.stream(map(int, indices))
    else:
        measured = records.fetch(np.sort(indices[permutation(len(indices), 0)[:samples]]).tolist())
    counts = np.zeros((channels, 256), np.int64)
    for record in measured:
        for channel, plane in enumerate(record.pixels(channels).reshape(-1, channels).T):
            counts[channel] += np.bincount(plane, minlength=256)
    shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256)
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return Statistics(tuple(mean.tolist()), tuple(std.tolist()))


def shift_and_scale(
    records: Records, settings: LoaderSettings, channels: int, mapped: Mapper
) -> np.ndarray | None:
    """Two float32 rows, mean and deviation; None where nothing fixed applies."""
    asked = settings.normalize
    if asked is None or isinstance(asked, str):
        check_choice("normalize", asked, (None, *_FIXED, "dataset", "image"))
        if asked is None or asked == "image":
            return None
        if asked == "dataset":
            asked = measure(select_training(records, settings), channels, settings.statistics_samples)
        else:
            asked = _FIXED[asked]
    try:
        mean, std = (np.broadcast_to(np.asarray(row, np.float32), channels) for row in asked)
    except (TypeError, ValueError):
        raise UsageError(
            f"normalize takes a name or (mean, std), each one number or {channels}, not {asked!r}."
        ) from None
    rows = np.stack([mean, std])
    are_fractions = rows.min() >= 0 and rows.max() <= 1 and (rows % 1).any()
    if (
        are_fractions
        and not isinstance(asked, Statistics)
        and _are_levels(records, settings, channels, mapped)
    ):
        warnings.warn(
            f"normalize={asked!r} is on the scale 0 to 1, and the pixels are from 0 to 255, so both numbers "
            "were multiplied by 255. Do that yourself to go without this warning.",
            stacklevel=4,
        )
        mean, std = rows * 255
    # A constant channel, such as an opaque alpha, is only shifted.
    return np.stack([mean, np.where(std == 0, np.float32(1), std)])


def _are_levels(records: Records, settings: LoaderSettings, channels: int, mapped: Mapper) -> bool:
    """Whether pixels are from 0 to 255 when they are normalised: `map_image` may have scaled them."""
    probed = (record.pixels(channels) for record in itertools.islice(records, _PROBED_RECORDS))
    brightest = max(probed, key=lambda pixels: pixels.mean())
    if settings.map_image:
        brightest = mapped(settings.map_image, brightest)
    return bool(brightest.max() > _BRIGHTEST_SCALED)
