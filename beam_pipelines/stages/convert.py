"""A whole task in one step, for a job in which no teacher, tile or code of the user's takes part.

Beam then sees one element for hundreds of samples, where its cost for each would show.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from operator import not_

from beam_pipelines.job.job import Job
from beam_pipelines.stages.batches import batches, marked, no_mark
from beam_pipelines.stages.plan.stretches import Stretch
from beam_pipelines.stages.plan.tasks import Task
from beam_pipelines.stages.reuse import batches_to_convert
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.write import write_outcomes
from beam_pipelines.work.crashes import crash_mark
from transforms.keeping import keep_plain_jpegs
from transforms.sample import Sample
from transforms.steps import chained, image_steps


def converts_whole_tasks(job: Job) -> bool:
    return not (job.may_multiply or job.teacher)


def convert_task(task: Task | Stretch, writer: RunWriter, job: Job) -> Iterator[dict[str, int]]:
    """Does what Read, the transforms and Write would, and counts each batch's outcomes by their kind."""
    seed, views = job.options.run.seed, job.options.views
    steps = image_steps(
        job.recipe, job.decoding, job.encoding, seed, views=views.views, clean_view=views.clean_view
    )
    with crash_mark(job.work) as mark:
        for batch in batches_to_convert(task, job):
            are_kept = [False] * len(batch)
            if not job.recipe.ops and views.views == 1:
                are_kept = keep_plain_jpegs(
                    batch, job.decoding, job.encoding, lambda each: mark(each.positions[0])
                )
            if all(are_kept):
                yield write_outcomes(batch, writer, job, mark)
                continue
            results = chained(steps, marked(list(compress(batch, map(not_, are_kept))), mark))
            if any(are_kept):
                results = _in_order(batch, are_kept, results)
            # A later view's position would blame a crash on no sample, so views are written one by one.
            for encoded in batches(results, singly=views.views > 1):
                yield write_outcomes(encoded, writer, job, mark if views.views == 1 else no_mark)


def _in_order(batch: list[Sample], are_kept: list[bool], others: Iterator[Sample]) -> Iterator[Sample]:
    return (sample if is_kept else next(others) for sample, is_kept in zip(batch, are_kept, strict=True))
