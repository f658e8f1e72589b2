"""Settings applied to one dataset: all that the two frameworks' loaders have in common."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.record import Record
from beam_pipelines.options.shards import BATCH_ORDERS
from beam_pipelines.reading.loaders.folds import select
from beam_pipelines.reading.loaders.normalizing import Mapper, shift_and_scale
from beam_pipelines.reading.loaders.schedule import Schedule
from beam_pipelines.reading.loaders.settings import (
    SAMPLER_FIELDS,
    STORED_FIELDS,
    LoaderSettings,
    check_choice,
)
from beam_pipelines.reading.records import Records, training_splits

MIXED_FIELDS = ("image", "label", "embedding", "attributes")
UNEQUAL_SIZES = "A batch needs images of one size. Convert with --size, or give a map_image that resizes."
_SOURCES = {
    "label": "Convert it with labels",
    "embedding": "Convert it with --teacher",
    "attributes": "Convert it with attributes",
    "text": "Convert it with texts",
}
_DTYPES = {"label": np.int64, "view": np.int64, "embedding": np.float32, "attributes": np.float32}


class Loader:
    """Mistakes in the settings are raised here, before any batch is made."""

    def __init__(self, records: Records, settings: LoaderSettings, mapped: Mapper) -> None:
        sampler = settings.sampler
        selection = select(records, settings)
        self.records = selection.records
        self.first = self.records[0]
        """Stands for all records: their features, their format and, in a batch, their size."""
        self.fields = _checked_fields(self.records, self.first, settings)
        self.channels = settings.channels or usual_channels(records)
        self.members = sampler.members if sampler else 1
        stored_classes = records.manifest.num_classes
        self.classes = sampler.classes(stored_classes) if sampler else stored_classes
        """How many values a label can have."""
        self.has_ranges = bool(sampler and sampler.adds == "range")
        self.one_hot = settings.one_hot or settings.mixup > 0
        self.schedule = Schedule(selection, settings)
        self.shift_and_scale = shift_and_scale(records, settings, self.channels, mapped)
        # The sampler has done its work, and may hold embeddings that workers need no copy of.
        self.settings = dataclasses.replace(settings, sampler=None)

    def __len__(self) -> int:
        return len(self.schedule.sizes)

    @property
    def stored_fields(self) -> list[str]:
        """The features that `fields` are made from."""
        return list(dict.fromkeys("label" if name in SAMPLER_FIELDS else name for name in self.fields))

    def numbers(self, name: str, records: list[Record]) -> np.ndarray:
        """A numeric feature of each record. Records without views are view 0."""
        values = [getattr(record, name) for record in records]
        if name == "view":
            values = [view or 0 for view in values]
        for record, value in zip(records, values, strict=True):
            if value is None:
                raise UsageError(f"{record.key} has no {name}, unlike other records. Leave it out of fields.")
        return np.array(values, _DTYPES[name])

    def label_fields(self, labels: Any, one_hot: Callable[[Any, int], Any]) -> dict[str, Any]:
        """What is made of a batch's labels, which are a tensor of either framework."""
        made = {}
        if "same" in self.fields:
            made["same"] = labels[0::2] == labels[1::2]
        if self.has_ranges:
            made["range"], labels = labels // self.classes, labels % self.classes
        made["label"] = one_hot(labels, self.classes) if self.one_hot else labels
        return made

    def draw_mixup(self, epoch: int, step: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row of a batch, the weight that it keeps and the row that gives the rest."""
        settings = self.settings
        chance = np.random.default_rng([settings.seed, int(epoch), settings.rank, int(step)])
        weights = chance.beta(settings.mixup, settings.mixup, size)
        weights = np.maximum(weights, 1 - weights)
        return np.where(weights > 0.9, 1, weights).astype(np.float32), chance.permutation(int(size))

    def arrange(self, batch: dict[str, Any]) -> Any:
        """A tuple in the order of `fields`; one value alone where one name alone was given."""
        values = tuple(batch[name] for name in self.fields)
        is_bare = isinstance(self.settings.fields, str) or (self.settings.fields is None and len(values) == 1)
        return values[0] if is_bare else values


def usual_channels(records: Records) -> int:
    """Colour, unless the job was told otherwise: one greyscale record says nothing about the next."""
    return records.manifest.channels or max(3, records[0].channels)


def warn_of_lost_order(records: Records) -> None:
    """For a loader that shuffles by default, where the conversion put records together on purpose."""
    manifest = records.manifest
    if manifest.order in BATCH_ORDERS and set(records.splits) <= set(training_splits(manifest)):
        stored, remedy = f"--order {manifest.order}", "shuffle=False, their batch_size and remainder='drop'"
    elif manifest.views > 1 and _has_adjacent_views(records):
        stored, remedy = "--view_order adjacent", "sampler=ViewBatches(), or shuffle=False"
    else:
        return
    warnings.warn(
        f"The loader shuffles apart the records that {stored} put together in {records.root}. "
        f"To keep them together give {remedy}; to shuffle without this warning, shuffle=True.",
        stacklevel=4,
    )


def _has_adjacent_views(records: Records) -> bool:
    views = records.manifest.views
    keys = [record.key for record in itertools.islice(records, 4 * views)]
    return keys[::views] == keys[views - 1 :: views]


def _checked_fields(records: Records, first: Record, settings: LoaderSettings) -> tuple[str, ...]:
    asked = settings.fields
    if asked is None:
        needs_labels = first.label is not None or settings.one_hot
        asked = ("image", "label") if needs_labels else ("image",)
    fields = (asked,) if isinstance(asked, str) else tuple(asked)
    for name in fields or ("",):
        check_choice("fields", name, (*STORED_FIELDS, *SAMPLER_FIELDS))
        if name in _SOURCES and getattr(first, name) is None:
            raise UsageError(f"{records!r} has no {name}. {_SOURCES[name]}, or leave it out of fields.")
        if name in SAMPLER_FIELDS and not (settings.sampler and settings.sampler.adds == name):
            raise UsageError(f"The field {name!r} comes only with sampler={SAMPLER_FIELDS[name]}(...).")
    return fields
