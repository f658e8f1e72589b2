"""Running a graph on the runner that the user chose, and bringing its failure back in plain words."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from beam_pipelines.errors import JobError, UsageError, usage_errors
from beam_pipelines.own_transforms import import_own_transforms
from beam_pipelines.runners.failures import outside_failure, raised_in_worker
from beam_pipelines.runners.flags import beam_options, runner_kind
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress_bar import Display

if TYPE_CHECKING:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from beam_pipelines.job.job import Job

Build = Callable[["beam.Pipeline"], "str | None"]
"""Adds a graph to a pipeline. What it returns is shown before the progress."""


class Launcher:
    """Runs graphs on any runner. A subclass adds what a service needs whose jobs outlive their launcher."""

    def __init__(self, beam_args: Sequence[str], *, progress: bool) -> None:
        self._beam_args, self._progress = beam_args, progress

    def prepare(self, job: Job, steps: Sequence[object]) -> Job:
        """The job as this runner will run it. Raises UsageError if it cannot."""
        return job

    def rejoin(self, job: Job) -> bool:
        """Follows the job to its end if an earlier launch left it running, and says whether it did."""
        return False

    def needs_claim(self, job: Job) -> bool:
        return True

    def run(self, build: Build, work: Work) -> None:
        """Builds a pipeline and waits for it. Raises UsageError or JobError for every foreseen failure."""
        options = self._options()
        import apache_beam as beam

        from beam_pipelines.runners.local import LocalRunner
        from beam_pipelines.runners.patches import patched_beam

        with usage_errors(), patched_beam(), self._display(work) as display:
            local = runner_kind(self._beam_args) == "local"
            try:
                pipeline = beam.Pipeline(LocalRunner(on_start=display.start) if local else None, options)
            except ValueError as error:
                raise UsageError(f"Beam refuses its options: {error}") from None
            self.say(build(pipeline))
            with worker_errors():
                if local:
                    pipeline.run().wait_until_finish()
                else:
                    self._run_on_cluster(pipeline, work, display)

    def say(self, text: str | None) -> None:
        if self._progress and text:
            print(text, file=sys.stderr)

    def _options(self) -> PipelineOptions:
        return beam_options(self._beam_args)

    def _display(self, work: Work) -> contextlib.closing[Display]:
        return contextlib.closing(Display(work, shown=self._progress))

    def _run_on_cluster(self, pipeline: beam.Pipeline, work: Work, display: Display) -> None:
        from beam_pipelines.runners.portable import run_on_cluster

        display.start()
        run_on_cluster(pipeline)


def launch(build: Build, work: Work, beam_args: Sequence[str], *, progress: bool) -> None:
    """Runs a graph that writes no dataset, and so needs no claim on an output."""
    Launcher(beam_args, progress=progress).run(build, work)


@contextlib.contextmanager
def worker_errors() -> Iterator[None]:
    """Runners hand over a worker's exception inside another. This raises it as UsageError or JobError."""
    try:
        yield
    except Exception as error:
        import_own_transforms()
        from transforms.errors import SetupError, StepError

        if found := raised_in_worker(error, (UsageError, SetupError, JobError, StepError)):
            kind, message = found
            raise (UsageError if kind in (UsageError, SetupError) else JobError)(message) from None
        if not isinstance(error, UsageError | JobError) and (reason := outside_failure(error)):
            raise JobError(reason) from error
        raise
