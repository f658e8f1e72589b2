"""Running on Dataflow: the checks before launch, what reaches the workers, and following the job."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import tempfile
from collections.abc import Sequence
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
from beam_pipelines.job.job import Job
from beam_pipelines.job.shared_paths import places, refuse_local_paths
from beam_pipelines.pipeline.dataflow.requirements import worker_needs
from beam_pipelines.pipeline.dataflow.wheel import write_wheel
from beam_pipelines.pipeline.launch import Launcher, worker_errors
from beam_pipelines.pipeline.output_claim import read_claim
from beam_pipelines.runners.failures import WorkerFailed
from beam_pipelines.runners.flags import beam_options
from beam_pipelines.storage.settings import access_to
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress_bar import Display
from beam_pipelines.work.submission import Submission, forget_submission, note_submission, read_submission

# One process plans the whole dataset, and Dataflow's own choice for a batch job has under 4 GB.
_MACHINE_TYPE = "n2-standard-4"
# A framework with its CUDA libraries does not fit beside the image on the usual 25 GB.
_TEACHER_DISK_GB = 100


class DataflowLauncher(Launcher):
    """Its job outlives an interruption."""

    def __init__(self, beam_args: Sequence[str], *, progress: bool) -> None:
        super().__init__(beam_args, progress=progress)
        self._beam_options = beam_options(beam_args)
        self._given = self._beam_options.get_all_options()
        self._requirements: list[str] = []

    def prepare(self, job: Job, steps: Sequence[object]) -> Job:
        """Runs the checks that need no service."""
        refuse_local_paths(job, "Dataflow's workers")
        _check_flags(self._given)
        self._set_defaults(job)
        job = self._with_gpu(job)
        if not self._given["sdk_container_image"]:
            self._requirements = self._stock_worker_needs(job, steps)
        _require_client()
        return job

    def rejoin(self, job: Job) -> bool:
        from beam_pipelines.runners.dataflow import DataflowJob, service_errors

        earlier = read_claim(job.work.output)
        if self._given["dry_run"] or not earlier or earlier.output != job.work.output:
            return False
        if not (submission := read_submission(earlier)):
            return False
        with service_errors(f"Dataflow did not say how its job {submission.id} is doing"):
            ending = DataflowJob(*submission, self._beam_options).ending()
        if ending:
            forget_submission(earlier)
        if ending or earlier.folder != job.work.folder:
            return False
        with self._display(earlier) as display:
            self._follow(earlier, submission, display)
        return True

    def needs_claim(self, job: Job) -> bool:
        """Not where a dry run would stop another job or discard its work."""
        return not (self._given["dry_run"] and job.options.run.overwrite and read_claim(job.work.output))

    def _options(self) -> PipelineOptions:
        return self._beam_options

    def _run_on_cluster(self, pipeline: beam.Pipeline, work: Work, display: Display) -> None:
        from beam_pipelines.runners.dataflow import submit

        with tempfile.TemporaryDirectory() as folder:
            if self._requirements:
                # Beam would run `pip download` for a requirements file, and a build for a setup file.
                # Workers install packages in order, so the user's own can overrule our pins.
                setup = pipeline._options.view_as(SetupOptions)
                wheel = write_wheel(Path(folder), self._requirements)
                setup.extra_packages = [str(wheel), *(setup.extra_packages or ())]
            result = submit(pipeline)
        if self._given["dry_run"]:
            raise DryRun(self._describe(result.job.proto_pipeline.ByteSize()))
        submission = Submission(self._given["project"], self._given["region"], result.job_id())
        note_submission(work, submission)
        self._follow(work, submission, display)

    def _asks_for(self, word: str) -> bool:
        asked = [*(self._given["dataflow_service_options"] or ()), *(self._given["experiments"] or ())]
        return any(word in option for option in asked)

    def _set_defaults(self, job: Job) -> None:
        cloud, workers = map(self._beam_options.view_as, (GoogleCloudOptions, WorkerOptions))
        cloud.job_name = cloud.job_name or f"beam-pipelines-{job.work.launch[:8]}"
        # Prime sizes its own machines, and a GPU needs a machine of its own family.
        if not (self._asks_for("enable_prime") or self._asks_for("worker_accelerator")):
            workers.machine_type = workers.machine_type or _MACHINE_TYPE
        if job.teacher:
            workers.disk_size_gb = workers.disk_size_gb or _TEACHER_DISK_GB
        # It runs `pip freeze`, and not every environment has pip.
        self._beam_options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")

    def _with_gpu(self, job: Job) -> Job:
        """With "auto", a worker whose driver is too old would take the CPU, and leave its paid GPU idle."""
        if not (self._asks_for("worker_accelerator") and (found := job.found_teacher)):
            return job
        if not self._asks_for("use_nvidia_mps"):
            # Or each vCPU gets a process with a copy of the model. Threads share one, and all still decode.
            self._beam_options.view_as(DebugOptions).add_experiment("no_use_multiple_sdk_containers")
        if found.teacher.device == "cpu":
            self.say("The workers' GPUs will be idle, as the teacher's device is cpu.")
        elif found.kind in ("function", "handler"):
            self.say(
                "The teacher is your own code, which chooses its device: nothing checks that it is a GPU."
            )
        elif found.teacher.device == "auto":
            found = dataclasses.replace(found, teacher=found.teacher.replace(device="cuda"))
        return dataclasses.replace(job, found_teacher=found)

    def _stock_worker_needs(self, job: Job, steps: Sequence[object]) -> list[str]:
        needs = worker_needs(job, steps)
        if self._given["setup_file"] or self._given["extra_packages"]:
            return needs.requirements
        if needs.own_modules:
            raise UsageError(
                f"Dataflow's workers cannot import {' or '.join(needs.own_modules)}, which the job uses. "
                "Send it with --setup_file or --extra_package, or name an --sdk_container_image that has it."
            )
        for name, path in places(job):
            if path.startswith("s3://") and not access_to(path).is_anonymous:
                raise UsageError(
                    f"Dataflow's workers have no keys for {name} {path}, as keys never travel with a job. "
                    "Give a gs:// URL, or name an --sdk_container_image that can get them."
                )
        return needs.requirements

    def _follow(self, work: Work, submission: Submission, display: Display) -> None:
        from beam_pipelines.runners.dataflow import DataflowJob, service_errors

        goes_on = (
            f"The job goes on in Dataflow, and the same command follows it again. "
            f"To stop it: {submission.cancel_command}"
        )
        self.say(f"Following the Dataflow job {submission.id}: {submission.page}")
        display.start()
        try:
            with service_errors("The connection to Dataflow failed", goes_on, JobError):
                service = DataflowJob(*submission, self._beam_options)
                ending = service.wait()
                errors = service.errors() if ending == "FAILED" else []
        except KeyboardInterrupt:
            display.close()
            print(goes_on, file=sys.stderr)
            raise
        forget_submission(work)
        if ending != "DONE":
            _raise_failure(f"The Dataflow job ended as {ending}: {submission.page}", errors)
        if work.is_open():
            raise JobError(f"The Dataflow job ended before the dataset was complete: {submission.page}")

    def _describe(self, graph_bytes: int) -> str:
        install = ", ".join(self._requirements)
        workers = f"install this package with {install}" if install else "use their image as it is"
        return f"Dry run: nothing was submitted. The graph takes {graph_bytes:,} bytes. Workers {workers}."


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
        if "://" not in path and not Path(path).is_file():
            raise UsageError(f"--{name} {path} is not a file. Check the path.")


def _require_client() -> None:
    try:
        import beam_pipelines.runners.dataflow  # noqa: F401
    except ImportError:
        raise UsageError('Dataflow needs an extra: pip install "beam-pipelines[gcp]"') from None


def _raise_failure(summary: str, errors: list[str]) -> None:
    """An error of ours in its own words; any other by its last line."""
    with contextlib.suppress(WorkerFailed), worker_errors():
        raise WorkerFailed("\n\n".join(errors))
    telling = [text for text in errors if "Traceback" in text] or errors
    raise JobError("\n".join([*(telling[-1].strip().splitlines()[-1:] if telling else ()), summary]))
