"""The Beam graph of a whole job."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import apache_beam as beam

    from beam_pipelines.job.job import Job


def build_graph(pipeline: beam.Pipeline, job: Job, steps: Sequence[Any] = ()) -> str | None:
    """The whole job. `steps` are the user's own functions or DoFns, which see images before encoding.

    A teacher is tried out first, and what was learnt of it is returned.
    """
    # Imported here so that --help and a mistyped flag do not wait for Beam.
    from beam_pipelines.job.teacher import try_teacher
    from beam_pipelines.pipeline.launch import local_processes
    from beam_pipelines.pipeline.ptransforms import EmbedSamples, ReadSamples, TransformSamples, WriteShards

    announcement = None
    if job.found_teacher:
        teacher, announcement = try_teacher(job, local_processes(pipeline))
        job = dataclasses.replace(job, found_teacher=dataclasses.replace(job.found_teacher, teacher=teacher))
    (
        pipeline
        | "Read" >> ReadSamples(job)
        | "Transform" >> TransformSamples(_image_dofns(job, steps))
        | "Embed" >> EmbedSamples(job)
        | "Write" >> WriteShards(job)
    )
    return announcement


def _image_dofns(job: Job, steps: Sequence[Any]) -> list[tuple[str, beam.DoFn]]:
    """Decode, each op, the user's steps, and Encode."""
    from transforms.dofns import Apply, image_dofns

    seed, views = job.options.run.seed, job.options.views
    *ops, encode = image_dofns(
        job.recipe, job.decoding, job.encoding, seed, views=views.views, clean_view=views.clean_view
    )
    own = [(f"Step {number}", Apply(step)) for number, step in enumerate(steps, start=1)]
    return [*ops, *own, encode]
