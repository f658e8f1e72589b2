"""Running on Dataflow: the checks before launch, what reaches the workers, and following the job."""

from __future__ import annotations

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    WorkerOptions,
)

from beam_pipelines.errors import DryRun, JobError, UsageError
from beam_pipelines.format.manifest import Manifest, read_manifest
from beam_pipelines.job.job import Job
from beam_pipelines.job.shared_paths import refuse_local_paths
from beam_pipelines.pipeline.dataflow.requirements import worker_needs
from beam_pipelines.pipeline.dataflow.wheel import write_wheel
from beam_pipelines.pipeline.graph import build_graph
from beam_pipelines.pipeline.launch import beam_options, own_errors
from beam_pipelines.pipeline.output_claim import claim_output, read_claim
from beam_pipelines.runners.introspection import cached_introspection
from beam_pipelines.storage import StoreSetupError, is_local
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress_bar import Display
from beam_pipelines.work.submission import Submission, forget_submission, note_submission, read_submission

# One process plans the whole dataset, and Dataflow's own choice for a batch job has under 4 GB.
_MACHINE_TYPE = "n2-standard-4"
# A framework with its CUDA libraries does not fit beside the image on the usual 25 GB.
_TEACHER_DISK_GB = 100


def run_on_dataflow(
    job: Job, steps: Sequence[Any], beam_args: Sequence[str], *, progress: bool
) -> tuple[Manifest, bool]:
    """The manifest, and whether there was anything to do. The job outlives an interruption."""
    launch = _Launch(job, steps, beam_options(beam_args)[0], progress=progress)
    if not launch.rejoin():
        with launch.claim() as finished:
            if finished:
                return finished, False
            launch.run()
    return read_manifest(job.work.output), True


class _Launch:
    """One job's launch. Making it runs the checks that need no service, and raises UsageError."""

    def __init__(self, job: Job, steps: Sequence[Any], options: PipelineOptions, *, progress: bool) -> None:
        self._job, self._steps, self._options, self._progress = job, steps, options, progress
        self._given = options.get_all_options()
        refuse_local_paths(job, "Dataflow's workers")
        _check_flags(self._given)
        self._requirements = None if self._given["sdk_container_image"] else self._find_requirements()
        _require_client()
        self._set_defaults()

    def rejoin(self) -> bool:
        """Follows this job to its end if an earlier launch left it running, and says whether it did."""
        from beam_pipelines.pipeline.dataflow.service import DataflowJob

        try:
            earlier = read_claim(self._job.work.output)
        except StoreSetupError as error:
            raise UsageError(error.strerror) from None
        if self._given["dry_run"] or not earlier or earlier.output != self._job.work.output:
            return False
        if not (submission := read_submission(earlier)):
            return False
        with _service_errors(f"Dataflow did not say how its job {submission.id} is doing"):
            ending = DataflowJob(submission, self._options).ending()
        if ending:
            forget_submission(earlier)
        if ending or earlier.folder != self._job.work.folder:
            return False
        self._follow(earlier, submission)
        return True

    def claim(self) -> contextlib.AbstractContextManager[Manifest | None]:
        """`claim_output`, except where a dry run would stop another job or discard its work."""
        job = self._job
        if self._given["dry_run"] and job.options.run.overwrite and read_claim(job.work.output):
            return contextlib.nullcontext()
        return claim_output(job)

    def run(self) -> None:
        """Submits the job, which must have the claim, and follows it to its end."""
        with tempfile.TemporaryDirectory() as folder, _without_beam_warnings():
            if self._requirements:
                # Beam would run `pip download` for a requirements file, and a build for a setup file.
                # Workers install packages in order, so the user's own can overrule our pins.
                setup = self._options.view_as(SetupOptions)
                wheel = write_wheel(Path(folder), self._requirements)
                setup.extra_packages = [str(wheel), *(setup.extra_packages or ())]
            pipeline = self._build()
            with _service_errors("Dataflow did not take the job"):
                result: Any = pipeline.run()
        if self._given["dry_run"]:
            raise DryRun(self._describe(result.job.proto_pipeline.ByteSize()))
        cloud = self._options.view_as(GoogleCloudOptions)
        submission = Submission(cloud.project, cloud.region, result.job_id())
        note_submission(self._job.work, submission)
        self._follow(self._job.work, submission)

    def _find_requirements(self) -> list[str]:
        needs = worker_needs(self._job, self._steps)
        if needs.own_modules and not (self._given["setup_file"] or self._given["extra_packages"]):
            raise UsageError(
                f"Dataflow's workers cannot import {' or '.join(needs.own_modules)}, which the job uses. "
                "Send it with --setup_file or --extra_package, or name an --sdk_container_image that has it."
            )
        return needs.requirements

    def _set_defaults(self) -> None:
        cloud, workers = self._options.view_as(GoogleCloudOptions), self._options.view_as(WorkerOptions)
        debug = self._options.view_as(DebugOptions)
        cloud.job_name = cloud.job_name or f"beam-pipelines-{self._job.work.launch[:8]}"
        # Prime sizes its own machines, and a GPU needs a machine of its own family.
        asked = " ".join([*(cloud.dataflow_service_options or ()), *(debug.experiments or ())])
        if not any(word in asked for word in ("enable_prime", "worker_accelerator")):
            workers.machine_type = workers.machine_type or _MACHINE_TYPE
        if self._job.teacher:
            workers.disk_size_gb = workers.disk_size_gb or _TEACHER_DISK_GB
        # It runs `pip freeze`, and not every environment has pip.
        debug.add_experiment("disable_logging_submission_environment")

    def _build(self) -> beam.Pipeline:
        with cached_introspection():
            try:
                pipeline = beam.Pipeline(options=self._options)
            except ValueError as error:
                raise UsageError(f"Beam refuses its options: {error}") from None
            if announcement := build_graph(pipeline, self._job, self._steps):
                self._say(announcement)
        return pipeline

    def _follow(self, work: Work, submission: Submission) -> None:
        from beam_pipelines.pipeline.dataflow.service import DataflowJob

        goes_on = (
            f"The job goes on in Dataflow, and the same command follows it again. "
            f"To stop it: {submission.cancel_command}"
        )
        self._say(f"Following the Dataflow job {submission.id}: {submission.page}")
        try:
            with contextlib.closing(Display(work)) as display:
                if self._progress:
                    display.start()
                with _service_errors("The connection to Dataflow failed", goes_on, JobError):
                    service = DataflowJob(submission, self._options)
                    ending = service.wait()
                    errors = service.errors() if ending == "FAILED" else []
        except KeyboardInterrupt:
            print(goes_on, file=sys.stderr)
            raise
        forget_submission(work)
        if ending != "DONE":
            _raise_failure(f"The Dataflow job ended as {ending}: {submission.page}", errors)
        if work.is_open():
            raise JobError(f"The Dataflow job ended before the dataset was complete: {submission.page}")

    def _describe(self, graph_bytes: int) -> str:
        install = ", ".join(self._requirements) if self._requirements else None
        workers = f"install this package with {install}" if install else "use their image as it is"
        return f"Dry run: nothing was submitted. The graph takes {graph_bytes:,} bytes. Workers {workers}."

    def _say(self, text: str) -> None:
        if self._progress:
            print(text, file=sys.stderr)


def _check_flags(given: dict[str, Any]) -> None:
    """Without a bucket Beam would create one, and without a region it would run gcloud."""
    missing = [f"--{name}" for name in ("project", "region") if not given[name]]
    if not (given["temp_location"] or given["staging_location"] or "").startswith("gs://"):
        missing.append("--temp_location=gs://BUCKET/FOLDER")
    if missing:
        raise UsageError(f"Dataflow needs {' and '.join(missing)}.")
    for name in ("template_location", "streaming", "update"):
        if given[name]:
            raise UsageError(f"A conversion is one batch job on one output. Leave out --{name}.")
    files = [(name, given[name]) for name in ("setup_file", "requirements_file") if given[name]]
    for name, path in [*files, *(("extra_package", path) for path in given["extra_packages"] or ())]:
        if is_local(path) and not Path(path).is_file():
            raise UsageError(f"--{name} {path} is not a file. Check the path.")


def _require_client() -> None:
    try:
        import beam_pipelines.pipeline.dataflow.service  # noqa: F401
    except ImportError:
        raise UsageError('Dataflow needs an extra: pip install "beam-pipelines[gcp]"') from None


def _raise_failure(summary: str, errors: list[str]) -> None:
    """An error of ours in its own words; any other by its last line."""
    with contextlib.suppress(_WorkerErrors), own_errors():
        raise _WorkerErrors("\n\n".join(errors))
    telling = [text for text in errors if "Traceback" in text] or errors
    raise JobError("\n".join([*(telling[-1].strip().splitlines()[-1:] if telling else ()), summary]))


class _WorkerErrors(Exception):
    """Their text, in the form that other runners raise it."""


@contextlib.contextmanager
def _service_errors(what: str, remedy: str = "", kind: type[Exception] = UsageError) -> Iterator[None]:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except (DataflowJobAlreadyExistsError, GoogleAPIError, GoogleAuthError, OSError) as error:
        raise kind(f"{what}: {error}\n{remedy}".strip()) from None


@contextlib.contextmanager
def _without_beam_warnings() -> Iterator[None]:
    """Beam warns that any wheel may not suit the workers, and logs a refusal twice before raising it."""
    names = ("portability.stager", "dataflow.internal.apiclient")
    loggers = [logging.getLogger(f"apache_beam.runners.{name}") for name in names]

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR and "binary-compatible" not in str(record.msg)

    for logger in loggers:
        logger.addFilter(is_news)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)
