"""Conversion from Python. Keywords are the command line's flags, given as text or as Python values."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.format.manifest import MANIFEST, Manifest, read_manifest
from beam_pipelines.job.job import Job, make_job
from beam_pipelines.job.updating import require_updatable
from beam_pipelines.options import Options
from beam_pipelines.options.run import GivenInput
from beam_pipelines.pipeline.graph import build_graph
from beam_pipelines.pipeline.launch import Launcher, launch, worker_errors
from beam_pipelines.pipeline.output_claim import claim_output
from beam_pipelines.runners.flags import runner_kind
from beam_pipelines.runners.quiet import import_beam
from beam_pipelines.stages.commit import pending_names
from beam_pipelines.stages.estimate import try_samples
from beam_pipelines.stages.origins import foreseen_notices
from beam_pipelines.stages.plan import load_plan
from beam_pipelines.stages.plan.decide import Plan
from beam_pipelines.work.crashes import survive_crashes


def convert_dataset(
    input: Any,
    output: str | os.PathLike[str],
    *,
    steps: Sequence[Any] = (),
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **flags: Any,
) -> Manifest:
    """Runs or resumes the whole job, and returns the dataset's manifest.

    Each of `steps` is a function from Sample to Sample or None, or a DoFn; they run after the recipe and
    before encoding. `beam_args` are Beam's own flags. Raises UsageError or JobError.
    """
    with storage.beam_settings(beam_args):
        job = make_job(_options(input, output, flags), steps)
        return run_job(job, steps, beam_args, progress=progress)[0]


@contextlib.contextmanager
def open_job(input: Any, output: str | os.PathLike[str], **flags: Any) -> Iterator[Job]:
    """Holds the output while a pipeline of your own runs, from `ReadSamples(job)` to `WriteShards(job)`.

    If the same job has finished there already, the pipeline gets no samples and changes nothing.
    """
    job = make_job(_options(input, output, flags))
    import_beam()
    from beam_pipelines.runners.patches import patched_beam

    with claim_output(job), patched_beam(), worker_errors():
        yield job


def run_job(
    job: Job, steps: Sequence[Any], beam_args: Sequence[str], *, progress: bool
) -> tuple[Manifest, bool]:
    """The manifest, and whether there was anything to do."""
    launcher = _launcher(beam_args, progress)
    job = launcher.prepare(job, steps)
    if launcher.rejoin(job):
        return read_manifest(job.work.output), True

    def attempt(fatal: frozenset[int]) -> None:
        wary = dataclasses.replace(job, fatal=fatal)
        launcher.run(lambda pipeline: build_graph(pipeline, wary, steps), job.work)

    with claim_output(job) if launcher.needs_claim(job) else contextlib.nullcontext() as finished:
        if finished:
            return finished, False
        survive_crashes(attempt, job.work, launcher.say)
        if job.work.is_open():
            raise JobError("The runner stopped before the dataset was complete.")
        return read_manifest(job.work.output), True


def plan_job(job: Job, *, progress: bool) -> tuple[Plan, int | None]:
    """Scans and plans on this machine, in a temporary folder. Also estimates the bytes of the output."""

    def build(pipeline: Any) -> None:
        from beam_pipelines.pipeline.ptransforms import ForeseeSamples

        pipeline | ForeseeSamples(job)

    if job.options.run.update and pending_names(job.work.output):
        raise UsageError(
            f"A job was stopped as it replaced {job.work.output}. Run convert on it to finish that."
        )
    if job.options.run.update and storage.exists(storage.join(job.work.output, MANIFEST)):
        require_updatable(job, read_manifest(job.work.output))
    with tempfile.TemporaryDirectory() as folder:
        job = dataclasses.replace(job, work=dataclasses.replace(job.work, output=folder, folder=folder))
        job.work.claim()
        launch(build, job.work, (), progress=progress)
        saved = load_plan(job)
        size, notices = try_samples(job, saved)
        saved.plan.notices[:] = [*foreseen_notices(job, saved.plan), *saved.plan.notices, *notices]
        return saved.plan, size


def _launcher(beam_args: Sequence[str], progress: bool) -> Launcher:
    if runner_kind(beam_args) != "dataflow":
        return Launcher(beam_args, progress=progress)
    import_beam()
    from beam_pipelines.pipeline.dataflow.launch import DataflowLauncher

    return DataflowLauncher(beam_args, progress=progress)


def _options(input: Any, output: str | os.PathLike[str], flags: dict[str, Any]) -> Options:
    if isinstance(input, Mapping):
        sources = Options.from_flags(input=list(input.values())).run.input
        input = [GivenInput(given.source, split) for split, given in zip(input, sources, strict=True)]
    options = Options.from_flags(input=input, output=output, **flags)
    if options.run.plan_only:
        raise UsageError("plan_only is for the command line: this call always writes.")
    return options
