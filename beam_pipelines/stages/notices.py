"""Notices for a job that can do as its flags say, though that is unlikely to be what was meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from beam_pipelines.format.manifest import Manifest
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.splits import is_training


def result_notices(job: Job, splits: Iterable[str], manifest: Manifest) -> Iterator[str]:
    if job.found_teacher:
        yield from job.found_teacher.notices
    views, is_random = job.options.views.views, any(op.is_random for op in job.recipe.ops)
    if (views > 1 or is_random) and not any(map(is_training, splits)):
        yield (
            "Nothing was augmented: random ops and --views apply only to training splits, and there is none. "
            "Give one as --input train=PATH."
        )
    elif views > 1 and not is_random and job.only_flags:
        yield f"The {views} views of each image are identical, because --ops has no random op."
    if not manifest.embedding or not job.only_flags or job.teacher:
        return
    if len(job.inputs) > 1 and not manifest.teacher:
        yield (
            "Nothing shows that the embeddings of the inputs come from one model. If not, they cannot "
            "be compared: compute them anew with --teacher."
        )
    if flag := _flag_that_changes_pixels(job):
        yield (
            f"The embeddings are the input's, and so describe the images as they were before {flag}. "
            "To compute them from the stored images, use --teacher or the embed command."
        )


def _flag_that_changes_pixels(job: Job) -> str | None:
    if not all(op.only_filters for op in job.recipe.ops):
        return "--ops" if job.options.images.ops.strip() else "--size"
    if job.encoding.format in ("jpeg", "webp"):
        return f"--encoding {job.encoding.format}"
    return "--channels 1" if job.decoding.channels == 1 else None
