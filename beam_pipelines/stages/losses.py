"""A look at a few of the input's files, for what decoding and the ops take from them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_pipelines.format.shuffling import spaced
from beam_pipelines.job.job import Job
from beam_pipelines.sources.arrays import ArraySource
from beam_pipelines.stages.plan import SavedPlan
from beam_pipelines.stages.read import read_chosen
from beam_pipelines.wording import printable
from transforms.annotations import MASK, mask_from_png, mask_to_png
from transforms.errors import BadImage
from transforms.losses import ignored_profile, is_deep, lost_levels
from transforms.sample import Sample
from transforms.steps import image_steps, run_steps

_PLACES, _NEIGHBOURS = 16, 4
_MOST_DECODED = 8


def look_at_files(job: Job, saved: SavedPlan, rows: np.ndarray) -> Iterator[str]:
    """Notices, from some of these rows. Stored images, arrays and a user's own source are not read again."""
    sources = [found.source for found in job.inputs]
    if (
        job.encoding.copies_records
        or job.options.run.update
        or any(found.from_python for found in job.inputs)
        or all(isinstance(source, ArraySource) and source.has_only_numbers for source in sources)
    ):
        return
    rows = np.flatnonzero(np.bincount(rows))
    places = spaced(len(rows), _PLACES) if all(source.seekable for source in sources) else range(_PLACES)
    chosen = (
        np.unique(rows.take(np.add.outer(places, range(_NEIGHBOURS)), mode="clip")) if len(rows) else rows
    )
    profiles, deep, binary = {}, list[tuple[str, Any]](), list[Sample]()
    for sample in read_chosen(job, saved.keys, chosen):
        if len(binary) < _MOST_DECODED and _has_fill_for_foreground(sample, job):
            binary.append(sample)
        if sample.data and sample.format not in ("raw", "float32"):
            if profile := ignored_profile(sample.data, job.decoding):
                profiles[sample.key] = profile
            if len(deep) < _MOST_DECODED and is_deep(sample.data):
                deep.append((sample.key, lost_levels(sample.data, job.decoding)))
    for key, profile in itertools.islice(profiles.items(), 1):
        yield printable(
            f"Of {len(chosen)} files that were looked at, {len(profiles)} had a colour profile that is not "
            f"sRGB, such as {key} ({profile}). Trainers ignore profiles, so add --srgb to apply them."
        )
    for key, (low, high) in itertools.islice(((key, levels) for key, levels in deep if levels), 1):
        yield printable(
            f"{key} has more than 8 bits, with levels from {low:g} to {high:g}, and comes out nearly black "
            "or white. Give the levels of black and white, as in --pixel_range 0,4095."
        )
    if any(_gets_margins(sample, job) for sample in binary):
        fill = job.recipe.mask_fill
        yield printable(
            f"The mask of {binary[0].key} has only 0 and {fill}, and the margins that the ops add "
            f"get {fill} too. If that is the foreground, give --mask_fill 0."
        )
    if job.decoding.pixel_range and not deep and not any("pixel_range" in s.heeded_flags for s in sources):
        yield f"--pixel_range had no effect on the {len(chosen)} files that were looked at: they have 8 bits."


def _has_fill_for_foreground(sample: Sample, job: Job) -> bool:
    if not (job.recipe.ops and job.recipe.mask_fill and isinstance(mask := sample.columns.get(MASK), bytes)):
        return False
    with contextlib.suppress(BadImage):
        return set(np.unique(mask_from_png(mask)).tolist()) - {0} == {job.recipe.mask_fill}
    return False


def _gets_margins(sample: Sample, job: Job) -> bool:
    blank = sample.with_columns(**{MASK: mask_to_png(np.zeros_like(mask_from_png(sample.columns[MASK])))})
    [result] = run_steps(image_steps(job.recipe, job.decoding, job.encoding, job.options.run.seed), blank)
    return result.drop is None and bool(mask_from_png(result.columns[MASK]).any())
