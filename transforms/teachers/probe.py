"""Trying a teacher before a job relies on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transforms.errors import SetupError
from transforms.geometry import Size
from transforms.teachers.feed import USUAL_SIZES
from transforms.teachers.inference import LoadedTeacher, load
from transforms.teachers.scaling import FACE_SIZES, UnknownScaling
from transforms.teachers.teacher import Teacher

# As a share of an output's length. Quantised models scale by the range of a batch, and so drift a little.
_MOST_DRIFT = 0.05
_UNSTEADY = (
    "The teacher's output for an image changes by chance, or with the rest of its batch. "
    "If it was saved in training mode, save it again for inference. If it is quantised by the range of a "
    "batch, give --teacher_batch_size 1."
)
# As a share of the outputs' length. Scaling an image twice leaves 1/128 of its contrast.
_LEAST_SPREAD = 0.05
_ALIKE = "The teacher gives nearly the same output for very different images."


@dataclass(frozen=True)
class Probe:
    """What a teacher turned out to be."""

    settings: str
    """What it is given and what it gives, which is the same on every machine."""
    device: str
    copies: int
    batch_size: int
    notices: tuple[str, ...]
    shape: tuple[int, ...] | None = None
    """Of every output, if all images go in at one size."""


def probe(teacher: Teacher, sizes: Sequence[Size] = USUAL_SIZES, stored: Sequence[Size] = ()) -> Probe:
    """Runs it on noise of its own size, else of the first of `sizes` that it takes. Raises SetupError.

    `stored` are the sizes of the job's images, which show whether a model with an open size is fed faces.
    """
    loaded = load(teacher)
    feed = loaded.feed
    if feed.size:
        sizes = stored = [feed.size]
    if not feed.has_scaling:
        unlike_faces = [size for size in stored if size not in FACE_SIZES]
        sizes, feed = stored, feed.settled(next(iter(unlike_faces or stored), None))
    images, rows = _first_that_runs(loaded, sizes)
    if not np.isfinite(rows).all(axis=1).any():
        suspect = "Try without --teacher_half" if teacher.half else "Check its weights and its scaling"
        raise SetupError(f"The teacher {loaded.name} gives values that are not finite. {suspect}.")
    extras = {"flip-averaged": teacher.flip, "L2-normalised": teacher.l2, "in half precision": teacher.half}
    shape = loaded.shaped_outputs(images).shape[1:]
    output = ", ".join(
        [loaded.models[0].output, f"{' x '.join(map(str, shape))} values", *filter(extras.get, extras)]
    )
    if _is_unsteady(loaded, images, rows[0]):
        raise SetupError(_UNSTEADY)
    notices = [loaded.notice]
    if _outputs_are_alike(loaded, images[0]):
        if not loaded.feed.has_scaling:
            raise UnknownScaling(f"{_ALIKE} It may not take the scaling of face models.", feed.channels)
        notices.append(f"{_ALIKE} Check its weights, --teacher_output, --teacher_mean and --teacher_scale.")
    loaded.notice_is_told = True
    settings = f"input: {feed}; output: {output}"
    return Probe(
        settings,
        loaded.device,
        len(loaded.models),
        loaded.batch_size,
        tuple(filter(None, notices)),
        shape if loaded.feed.size else None,
    )


def _outputs_are_alike(loaded: LoadedTeacher, noise: np.ndarray) -> bool:
    """Two images of noise look the same to a good model, so these differ in brightness, colour and form."""
    height, width, channels = noise.shape
    y, x = np.ogrid[:height, :width]
    light = np.array([250, 225, 170][:channels], np.uint8)
    dark = np.array([5, 20, 70][:channels], np.uint8)
    disc = np.hypot(y / height - 0.5, x / width - 0.5) < 0.35
    stripes = (y * 7 // height + x * 7 // width) % 2 == 0
    images = [noise, noise // 8, *(np.where(mask[..., None], light, dark) for mask in (disc, ~disc, stripes))]
    # In pairs, as a model that squeezes its output loses the batch's axis on one image.
    copies = min(2, loaded.images_a_batch(noise.size))
    rows = np.stack([loaded.outputs(np.stack([image] * copies))[0] for image in images])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < 2:
        return False
    with np.errstate(all="ignore"):
        spread = np.linalg.norm(rows - rows.mean(axis=0), axis=1).max()
        return bool(spread <= _LEAST_SPREAD * np.linalg.norm(rows, axis=1).max() < np.inf)


def _is_unsteady(loaded: LoadedTeacher, images: np.ndarray, first_row: np.ndarray) -> bool:
    """Shows dropout, and batch normalisation that uses the statistics of the batch.

    It tries several times, because a random flip gives the same output half of the time.
    """
    again = [loaded.outputs(np.concatenate([images[:1], images[1:] // 4]))[0] for _ in range(4)]
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(again - first_row, axis=1).max() > _MOST_DRIFT * np.linalg.norm(first_row))


def _first_that_runs(loaded: LoadedTeacher, sizes: Sequence[Size]) -> tuple[np.ndarray, np.ndarray]:
    """Images that the teacher takes, and its outputs for them."""
    width, height = sizes[0]
    # Two images show a model that mixes up the rows of a batch with something else.
    shape = (
        min(2, loaded.images_a_batch(height * width * loaded.feed.channels)),
        height,
        width,
        loaded.feed.channels,
    )
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    try:
        return images, loaded.outputs(images)
    except SetupError:
        if len(sizes) == 1:
            raise
        return _first_that_runs(loaded, sizes[1:])
