"""Trying a teacher before a job relies on it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from transforms.errors import SetupError
from transforms.geometry import Size
from transforms.teachers.loaded import LoadedTeacher, load
from transforms.teachers.teacher import Teacher

_USUAL_SIZES = ((112, 112), (224, 224))


@dataclass(frozen=True)
class Probe:
    """What a teacher turned out to be, in words."""

    settings: str
    """What it is given and what it gives, which is the same on every machine."""
    hardware: str


def probe(teacher: Teacher, stored_size: Size | None = None) -> Probe:
    """Runs the teacher on noise, of `stored_size` if it has none of its own. Raises SetupError."""
    loaded = load(teacher)
    size = loaded.feed.size or stored_size
    rows = _first_that_runs(loaded, (size,) if size else _USUAL_SIZES)
    if not np.isfinite(rows).all(axis=1).any():
        suspect = "Try without --teacher_half" if teacher.half else "Check its weights and its scaling"
        raise SetupError(f"The teacher {loaded.name} gives values that are not finite. {suspect}.")
    extras = {"flip-averaged": teacher.flip, "L2-normalised": teacher.l2, "in half precision": teacher.half}
    output = ", ".join([loaded.model.output, f"{rows.shape[1]} values", *filter(extras.get, extras)])
    device = "CPU" if loaded.model.gpu is None else "GPU"
    return Probe(f"input: {loaded.feed}; output: {output}", f"{device}, batches of {loaded.batch_size}")


def _first_that_runs(loaded: LoadedTeacher, sizes: tuple[Size, ...]) -> np.ndarray:
    width, height = sizes[0]
    # Two images show a model that mixes up the rows of a batch with something else.
    shape = (min(2, loaded.batch_size), height, width, loaded.feed.channels)
    try:
        return loaded.outputs(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    except SetupError:
        if len(sizes) == 1:
            raise
        return _first_that_runs(loaded, sizes[1:])
