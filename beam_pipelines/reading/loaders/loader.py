"""Settings applied to one dataset: all that the two frameworks' loaders have in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.batching import range_size
from beam_pipelines.format.record import Record
from beam_pipelines.reading.dataset import Dataset
from beam_pipelines.reading.loaders.folds import select
from beam_pipelines.reading.loaders.normalizing import shift_and_scale
from beam_pipelines.reading.loaders.schedule import Schedule
from beam_pipelines.reading.loaders.settings import (
    SAMPLER_FIELDS,
    STORED_FIELDS,
    LoaderSettings,
    check_choice,
)
from beam_pipelines.reading.samplers import ContrastivePairs, PartialFCBatches, Sampler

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

    def __init__(self, dataset: Dataset, settings: LoaderSettings) -> None:
        sampler = settings.sampler
        if not isinstance(sampler, Sampler | None):
            raise UsageError(f"sampler takes an object such as PKBatches(k=4), not {sampler!r}.")
        selection = select(dataset, settings)
        self.dataset = selection.dataset
        self.first = self.dataset[0]
        """Stands for all records: their features, their format and, in a batch, their size."""
        self.fields = _checked_fields(self.dataset, self.first, settings)
        self.channels = settings.channels or usual_channels(dataset)
        self.members = sampler.members if sampler else 1
        self.classes = dataset.manifest.num_classes
        """How many values a label can have."""
        self.has_ranges = isinstance(sampler, PartialFCBatches)
        if isinstance(sampler, PartialFCBatches):
            self.classes = range_size(self.classes, sampler.ranges)
        self.one_hot = settings.one_hot or settings.mixup > 0
        self.schedule = Schedule(selection, settings)
        self.shift_and_scale = shift_and_scale(dataset, settings, self.channels)
        # The sampler has done its work, and may hold embeddings that workers need no copy of.
        self.settings = dataclasses.replace(settings, sampler=None)

    def __len__(self) -> int:
        return len(self.schedule.sizes)

    @property
    def stored_fields(self) -> list[str]:
        """The features that `fields` are made from."""
        return list(dict.fromkeys("label" if name in SAMPLER_FIELDS else name for name in self.fields))

    def column(self, name: str, records: list[Record]) -> np.ndarray:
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


def usual_channels(dataset: Dataset) -> int:
    """Colour, unless the job was told otherwise: one greyscale record says nothing about the next."""
    asked = dataset.manifest.job.flags.get("--channels", "")
    return int(asked) if asked.isdigit() else max(3, dataset[0].channels)


def _checked_fields(dataset: Dataset, first: Record, settings: LoaderSettings) -> tuple[str, ...]:
    asked = settings.fields
    if asked is None:
        needs_labels = first.label is not None or settings.one_hot
        asked = ("image", "label") if needs_labels else ("image",)
    fields = (asked,) if isinstance(asked, str) else tuple(asked)
    for name in fields or ("",):
        check_choice("fields", name, STORED_FIELDS + SAMPLER_FIELDS)
        if name in _SOURCES and getattr(first, name) is None:
            raise UsageError(f"{dataset!r} has no {name}. {_SOURCES[name]}, or leave it out of fields.")
    for name, kind in (("same", ContrastivePairs), ("range", PartialFCBatches)):
        if name in fields and not isinstance(settings.sampler, kind):
            raise UsageError(f"The field {name!r} comes only with sampler={kind.__name__}(...).")
    return fields
