"""What every backend provides."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from transforms.checks import check_name
from transforms.geometry import Size
from transforms.teachers.devices import Gpus
from transforms.teachers.feed import USUAL_SIZES, Feed
from transforms.teachers.scaling import PIXELS, stated_scaling
from transforms.teachers.teacher import Teacher


class Model(abc.ABC):
    """A loaded model. It is built from its `ModelFiles` and the `Teacher`, with `threads` set.

    That teacher's `device` is `cpu`, or one of those that `find_gpus` gave.
    """

    feed: Feed
    """What it takes unless the user says otherwise."""
    output: str
    """The name of the output that it gives."""
    can_halve = False

    @classmethod
    def find_gpus(cls, teacher: Teacher) -> Gpus | None:
        """Takes no memory on them. None for a model that chooses its own device."""
        return None

    def run(self, images: np.ndarray, feed: Feed) -> Any:
        """The output, as something that NumPy can read, for NHWC uint8 RGB images."""
        return self.forward(feed.batch(images))

    @abc.abstractmethod
    def forward(self, batch: Any) -> Any:
        """The output for a batch that is laid out and scaled."""

    def front(self, batch: np.ndarray) -> Any:
        """What reaches the first trained layer, or the output if there is none. `read_scaling` asks."""
        raise NotImplementedError

    def read_scaling(self, teacher: Teacher) -> None:
        """Gives the feed the scaling that the model states, unless the user or its format has given one."""
        feed = self.feed.changed_by(teacher)
        for size in [] if feed.has_scaling else [feed.size] if feed.size else USUAL_SIZES:
            with contextlib.suppress(Exception):  # The trial reports a model that does not run.
                self.feed = self.feed.scaled(stated_scaling(partial(self._front_at, feed, size)))
                return

    def _front_at(self, feed: Feed, size: Size, level: int) -> Any:
        images = np.full((feed.fixed_batch or 2, size[1], size[0], feed.channels), level, np.uint8)
        return self.front(dataclasses.replace(feed, **PIXELS._asdict()).batch(images))


def off_device(value: Any) -> Any:
    """A PyTorch tensor as an array. NumPy can read those of other frameworks as they are."""
    return value.detach().float().cpu().numpy() if hasattr(value, "detach") else value


def choose_output(wanted: str | None, names: Sequence[str]) -> str:
    """The output with that name or number; by default the first."""
    if wanted is None:
        return names[0]
    if wanted not in names and wanted.isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    check_name("--teacher_output", wanted, names)
    return wanted


def pick_output(result: Any, wanted: str | None) -> tuple[str, Any]:
    """The name and value of one output of a call that returned an array, or a tuple or mapping of them."""
    if not isinstance(result, Mapping):
        # A list of lists of numbers is one output, and a list of arrays as well if it has only rows.
        several = isinstance(result, tuple) or (isinstance(result, list) and np.ndim(result[0]) > 1)
        result = dict(enumerate(result if several else [result]))
    outputs = {str(name): value for name, value in result.items()}
    name = choose_output(wanted, list(outputs))
    return name, outputs[name]
