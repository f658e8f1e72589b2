"""Trying a teacher before a job relies on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transforms.errors import SetupError
from transforms.geometry import Size
from transforms.teachers.loaded import LoadedTeacher, load
from transforms.teachers.teacher import Teacher

USUAL_SIZES = ((112, 112), (224, 224))

# As a share of an output's length. Quantised models scale by the range of a batch, and so drift a little.
_MOST_DRIFT = 0.05
_UNSTEADY = (
    "The teacher's output for an image changes by chance, or with the rest of its batch. "
    "If it was saved in training mode, save it again for inference."
)


@dataclass(frozen=True)
class Probe:
    """What a teacher turned out to be, in words."""

    settings: str
    """What it is given and what it gives, which is the same on every machine."""
    hardware: str
    doubts: tuple[str, ...]


def probe(teacher: Teacher, sizes: Sequence[Size] = USUAL_SIZES) -> Probe:
    """Runs it on noise of its own size, else of the first of `sizes` that it takes. Raises SetupError."""
    loaded = load(teacher)
    images, rows = _first_that_runs(loaded, [loaded.feed.size] if loaded.feed.size else sizes)
    if not np.isfinite(rows).all(axis=1).any():
        suspect = "Try without --teacher_half" if teacher.half else "Check its weights and its scaling"
        raise SetupError(f"The teacher {loaded.name} gives values that are not finite. {suspect}.")
    extras = {"flip-averaged": teacher.flip, "L2-normalised": teacher.l2, "in half precision": teacher.half}
    output = ", ".join([loaded.model.output, f"{rows.shape[1]} values", *filter(extras.get, extras)])
    device = "CPU" if loaded.model.gpu is None else "GPU"
    return Probe(
        f"input: {loaded.feed}; output: {output}",
        f"{device}, batches of {loaded.batch_size}",
        (_UNSTEADY,) if _is_unsteady(loaded, images, rows[0]) else (),
    )


def _is_unsteady(loaded: LoadedTeacher, images: np.ndarray, first_row: np.ndarray) -> bool:
    """Shows dropout, and batch normalisation that uses the statistics of the batch."""
    again = loaded.outputs(np.concatenate([images[:1], images[1:] // 4]))[0]
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(again - first_row) > _MOST_DRIFT * np.linalg.norm(first_row))


def _first_that_runs(loaded: LoadedTeacher, sizes: Sequence[Size]) -> tuple[np.ndarray, np.ndarray]:
    """Images that the teacher takes, and its outputs for them."""
    width, height = sizes[0]
    # Two images show a model that mixes up the rows of a batch with something else.
    shape = (min(2, loaded.batch_size), height, width, loaded.feed.channels)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    try:
        return images, loaded.outputs(images)
    except SetupError:
        if len(sizes) == 1:
            raise
        return _first_that_runs(loaded, sizes[1:])
