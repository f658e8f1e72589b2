"""A whole task in one step, for a job in which no op, step or teacher needs to see the samples.

Such a job mostly keeps bytes, so making each sample an element of the graph would be much of its time.
"""

from __future__ import annotations

from collections.abc import Iterator

from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.tasks import Task
from beam_pipelines.stages.reuse import samples_to_convert
from transforms.sample import Sample
from transforms.steps import EncodeStep


def needs_no_samples(job: Job) -> bool:
    return job.only_flags and not (job.recipe.ops or job.teacher) and job.options.views.views == 1


def encoded_samples(task: Task, job: Job) -> Iterator[Sample]:
    """What Read, Decode and Encode would give."""
    return map(EncodeStep(job.encoding, job.decoding), samples_to_convert(task, job))
