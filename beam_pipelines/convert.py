"""The entry point of `python -m beam_pipelines.convert`, and the job's Beam graph."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines import cli

if TYPE_CHECKING:
    import apache_beam as beam

    from beam_pipelines.job import Job


def build_graph(pipeline: beam.Pipeline, job: Job, steps: Sequence[Any] = ()) -> None:
    """The whole job. `steps` are the user's own functions or DoFns, which see images before encoding."""
    # Imported here so that --help and a mistyped flag do not wait for Beam.
    from beam_pipelines.ptransforms import ReadSamples, TransformSamples, WriteShards
    from transforms.dofns import Apply, image_dofns

    *ops, (_, encode) = image_dofns(job.recipe, job.decoding, job.encoding, job.options.run.seed)
    own = [(f"Step {number}", Apply(step)) for number, step in enumerate(steps, start=1)]
    (
        pipeline
        | "Read" >> ReadSamples(job)
        | "Transform" >> TransformSamples([*ops, *own])
        | "Encode" >> TransformSamples([("Encode", encode)])
        | "Write" >> WriteShards(job)
    )


if __name__ == "__main__":
    cli.main(["convert", *sys.argv[1:]])
