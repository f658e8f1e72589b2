"""The keywords that both loaders take."""

from __future__ import annotations

import abc
import dataclasses
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.reading.records import Selection
from beam_pipelines.wording import suggestion

STORED_FIELDS = ("image", "label", "embedding", "attributes", "key", "view", "text")
SAMPLER_FIELDS = {"same": "ContrastivePairs", "range": "PartialFCBatches"}

Draw = Callable[[int], list[np.ndarray]]
"""From an epoch's seed to one rank's batches, as places in the selection. It can be pickled."""


class Sampler(abc.ABC):
    members: ClassVar[int] = 1
    """Records in each row of a batch."""
    adds: ClassVar[str | None] = None
    """The field that only this sampler's batches can have."""

    def classes(self, stored: int) -> int:
        """How many values a label can have, in a dataset of `stored` classes."""
        return stored

    @abc.abstractmethod
    def prepare(self, selection: Selection, settings: LoaderSettings) -> Draw:
        """Does the work that all epochs share. Every epoch must then have the same batch sizes."""


@dataclass(frozen=True)
class LoaderSettings:
    batch_size: int = 32
    """Of one rank."""
    fields: str | Sequence[str] | None = None
    """What a batch holds, in order: by default the image, and the label if there are labels."""

    shuffle: bool = True
    seed: int = 0
    epoch: int = 0
    """The number of the first pass."""
    shuffle_buffer: int | None = 8192
    """Records that are mixed at a time where shards are streamed. None mixes all, through the index."""
    sampler: Sampler | None = None

    rank: int = 0
    world_size: int = 1
    remainder: str = "keep"

    fold: int | None = None
    folds: int | None = None
    held_out: bool = False

    channels: int | None = None
    map_image: Callable[[Any], Any] | None = None
    normalize: str | tuple[Any, Any] | None = None
    statistics_samples: int | None = 2048
    one_hot: bool = False
    mixup: float = 0.0

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> LoaderSettings:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords:
            if name not in known:
                raise UsageError(f"The loaders have no keyword {name!r}.{suggestion(name, known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("world_size", 1), ("rank", 0), ("seed", 0), ("epoch", 0)):
            check_count(name, getattr(self, name), least)
        for name, least in (("shuffle_buffer", 1), ("statistics_samples", 1), ("fold", 0), ("folds", 2)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        check_choice("remainder", self.remainder, ("keep", "drop", "repeat"))
        check_choice("channels", self.channels, (None, 1, 3, 4))
        if self.rank >= self.world_size:
            raise UsageError(f"rank={self.rank} needs a world_size above it, not {self.world_size}.")
        if self.fold is None and (self.folds or self.held_out):
            raise UsageError("folds and held_out need fold, the number of the fold to hold out.")
        if not (isinstance(self.mixup, numbers.Real) and self.mixup >= 0):
            raise UsageError(f"mixup is a Beta distribution's parameter, such as 0.4, not {self.mixup!r}.")
        if not isinstance(self.sampler, Sampler | None):
            raise UsageError(f"sampler takes an object such as PKBatches(k=4), not {self.sampler!r}.")
        if self.mixup and self.sampler:
            raise UsageError("mixup would blur the classes that the sampler arranges. Use one of the two.")
        if self.sampler and not self.shuffle:
            raise UsageError("A sampler always shuffles. Leave out shuffle=False; seed repeats an order.")


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} is a whole number from {least} up, not {value!r}.")


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise UsageError(f"{name} takes {', '.join(map(repr, choices))}, not {value!r}.")
