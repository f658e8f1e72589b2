"""Running a job's graph on the runner that the user chose, and bringing its failure back in plain words."""

from __future__ import annotations

import contextlib
import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.runners.quiet import import_beam
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress_bar import Display

if TYPE_CHECKING:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

_LOCAL_NAMES = {"direct", "directrunner", "local", "localrunner"}
_OUR_ERROR = re.compile(
    r"^(?:\w+: )*(?:beam_pipelines|transforms)\.errors\.(\w+): (.*?)(?: \[while running '|\n\n|\Z)",
    re.MULTILINE | re.DOTALL,
)
_CLUSTER_FAILURE = re.compile(r"Pipeline \S+ failed in state \w+: (.*)")
_SYSTEM_ERROR = re.compile(r"Error: \[Errno \d+\] (.*?)(?: \[while running '|$)", re.MULTILINE)


def launch(
    build: Callable[[beam.Pipeline], str | None], work: Work, beam_args: Sequence[str], *, progress: bool
) -> None:
    """Builds a pipeline and waits for it. Raises UsageError or JobError for every failure that we foresaw.

    What `build` returns is shown before the progress.
    """
    import_beam()
    import apache_beam as beam

    from beam_pipelines.runners.introspection import cached_introspection
    from beam_pipelines.runners.local import LocalRunner

    options, name = beam_options(beam_args)
    display = Display(work)
    start_display = display.start if progress else lambda: None
    # Beam's own DirectRunner downloads another runner if it can, and so behaves differently offline.
    local = name.lower() in _LOCAL_NAMES
    with cached_introspection():
        try:
            pipeline = beam.Pipeline(LocalRunner(on_start=start_display) if local else name, options)
        except ValueError as error:
            raise UsageError(f"Beam refuses its options: {error}") from None
        announcement = build(pipeline)
    if progress and announcement:
        print(announcement, file=sys.stderr)
    with own_errors(), contextlib.closing(display):
        if not local:
            from beam_pipelines.runners.portable import is_portable, run_portable

            start_display()
            if is_portable(pipeline):
                run_portable(pipeline)
                return
        pipeline.run().wait_until_finish()


def names_dataflow(beam_args: Sequence[str]) -> bool:
    """Whether --runner is Dataflow. A job that is up to date is spared importing Beam to find out."""
    runners = re.findall(r"(?:^| )--runner[= ](\S+)", " ".join(beam_args))
    return bool(runners) and runners[-1].rpartition(".")[2].lower() in ("dataflow", "dataflowrunner")


def local_processes(pipeline: beam.Pipeline) -> int | None:
    """How many processes of this machine will run the pipeline's DoFns; None for another runner than ours."""
    from beam_pipelines.runners.local import LocalRunner

    if not isinstance(pipeline.runner, LocalRunner):
        return None
    workers = pipeline.runner.worker_count(pipeline._options)
    mode = pipeline._options.get_all_options(drop_default=True).get("direct_running_mode")
    return 1 if mode == "multi_threading" else workers


def beam_options(arguments: Sequence[str]) -> tuple[PipelineOptions, str]:
    """Beam's options and the runner's name. Beam would answer a wrong value with all its flags, and exit."""
    from apache_beam.options.pipeline_options import PipelineOptions

    # Built out here because it gives the root logger a handler, which keeps the stderr of that moment.
    given, complaint = PipelineOptions(list(arguments)), io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            runner = given.get_all_options()["runner"]
    except SystemExit:
        raise UsageError(complaint.getvalue().rpartition("error: ")[2].strip()) from None
    name = runner or "DirectRunner"
    if name.lower() not in _LOCAL_NAMES:
        from beam_pipelines.runners.portable import with_defaults

        arguments = with_defaults(name, arguments)
    return PipelineOptions(list(arguments)), name


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Runners hand over a worker's exception as the text of another."""
    try:
        yield
    except (UsageError, JobError):
        raise
    except Exception as error:
        if found := _OUR_ERROR.findall(str(error)):
            name, message = found[-1]
            raise (UsageError if name in ("UsageError", "SetupError") else JobError)(
                message.strip()
            ) from None
        if found := _SYSTEM_ERROR.findall(str(error)):
            raise JobError(found[-1]) from None
        if "Traceback" not in str(error) and (failure := _CLUSTER_FAILURE.match(str(error))):
            raise JobError(f"The cluster failed the job: {failure[1]}") from None
        raise
