"""A Beam runner for one machine.

Beam's `FnApiRunner` fuses the graph and schedules its stages, and Beam's bundle processor runs the DoFns.
We replace only what lies between them. There Beam uses gRPC, which listens on every interface without
authentication, hangs when a worker dies, and takes seconds to start.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.metrics import monitoring_infos
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.runners.portability.fn_api_runner import execution
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.runners.runner import PipelineResult, PipelineRunner

from beam_pipelines.errors import UsageError
from beam_pipelines.runners.cpus import allotted_cpus
from beam_pipelines.runners.failures import WorkerDied, WorkerFailed
from beam_pipelines.runners.patches import patched_beam
from beam_pipelines.runners.pools import ProcessPool, run_here
from beam_pipelines.runners.processes import worker_processes
from beam_pipelines.runners.stage import Stage
from beam_pipelines.runners.worker import Settings

__all__ = ["LocalRunner", "WorkerDied", "WorkerFailed"]

RunStage = Callable[[Stage], list[bytes]]

_BEAM_DEFAULTS = {"direct_num_workers": 1, "direct_running_mode": "in_memory"}


class LocalRunner(PipelineRunner):
    """Runs batch pipelines on this machine's CPUs. It opens no port and downloads nothing.

    `workers` defaults to `--direct_num_workers` if that was given, else to the CPUs allotted. One worker
    is the calling process. Several are processes with one native thread each, or threads under
    `--direct_running_mode=multi_threading`; `in_memory` makes the default one worker.

    `on_start` is called in each run once the workers exist. Start threads there rather than earlier:
    workers are forked from a process that has no other thread, and otherwise each must import Beam.

    A run raises `WorkerFailed` if a DoFn raises and `WorkerDied` if a process dies. No worker outlives it.
    """

    def __init__(self, workers: int | None = None, on_start: Callable[[], object] | None = None) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"The number of workers must be at least 1, not {workers}.")
        self._workers = workers
        self._on_start = on_start

    def is_fnapi_compatible(self) -> bool:
        return True  # Otherwise Beam first tests the whole graph by serialising and rebuilding it.

    def worker_count(self, options: PipelineOptions) -> int:
        """How many workers a pipeline with these options gets."""
        if self._workers:
            return self._workers
        if _given(options, "direct_running_mode") == "in_memory":
            return 1
        count = int(_given(options, "direct_num_workers") or 0)
        if count < 0:
            raise UsageError(f"--direct_num_workers must be 0 (one for each CPU) or more, not {count}.")
        return count or allotted_cpus()

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        if pipeline.contains_external_transforms:
            raise UsageError("LocalRunner runs Python transforms only. Use another runner for this pipeline.")
        workers = self.worker_count(options)
        with patched_beam(), _pool(workers, options) as run_stage:
            if self._on_start:
                self._on_start()
            return _Scheduler(workers, run_stage).run_pipeline(pipeline, _for_scheduler(options))


def local_processes(pipeline: beam.Pipeline) -> int | None:
    """How many processes of this machine will run the pipeline's DoFns; None for another runner than ours."""
    if not isinstance(pipeline.runner, LocalRunner):
        return None
    threads = _given(pipeline._options, "direct_running_mode") == "multi_threading"
    return 1 if threads else pipeline.runner.worker_count(pipeline._options)


@contextlib.contextmanager
def _pool(workers: int, options: PipelineOptions) -> Iterator[RunStage]:
    if workers == 1 or _given(options, "direct_running_mode") == "multi_threading":
        yield run_here
    else:
        with worker_processes(workers) as processes:
            yield ProcessPool(processes, Settings.of_driver(options)).run


class _Scheduler(FnApiRunner):
    """Beam's runner, which believes that it has one worker, in memory."""

    def __init__(self, workers: int, run_stage: RunStage) -> None:
        super().__init__()
        self._workers = workers
        self._run_stage = run_stage

    def _get_bundle_manager(self, bundle_context_manager: execution.BundleContextManager) -> Any:
        return _BundleManager(bundle_context_manager, self._workers, self._run_stage)


@dataclass(frozen=True)
class _BundleManager:
    """Makes the bundles of a stage look like one bundle."""

    context: execution.BundleContextManager
    workers: int
    run_stage: RunStage

    def process_bundle(
        self, inputs: Any, outputs: Any, fired_timers: Any, output_timers: Any
    ) -> tuple[fn_api.InstructionResponse, list[Any]]:
        stage = Stage(self.context, inputs, fired_timers, self.workers)
        responses = [fn_api.ProcessBundleResponse.FromString(data) for data in self.run_stage(stage)]
        metrics = itertools.chain.from_iterable(response.monitoring_infos for response in responses)
        merged = fn_api.ProcessBundleResponse(
            residual_roots=[root for response in responses for root in response.residual_roots],
            monitoring_infos=monitoring_infos.consolidate(metrics),
        )
        return fn_api.InstructionResponse(process_bundle=merged), []


def _given(options: PipelineOptions, name: str) -> Any:
    """The value that the user gave an option, or None. Beam cannot tell a given 1 from its default of 1."""
    stored = options._all_options
    # Viewing `DirectOptions` stores the defaults of all of them, such as this one that nobody sets.
    viewed = "direct_test_splits" in stored
    if name in stored and (not viewed or stored[name] != _BEAM_DEFAULTS[name]):
        return stored[name]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(f"--{name}")
    return getattr(parser.parse_known_args(options._flags)[0], name)


def _for_scheduler(options: PipelineOptions) -> PipelineOptions:
    """A copy of the options under which Beam starts no workers of its own and replays no bundles."""
    changed = copy.copy(options)
    changed._all_options = options._all_options | _BEAM_DEFAULTS | {"direct_runner_bundle_repeat": 0}
    return changed
