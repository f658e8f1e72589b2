"""Running on Flink, Prism and the other runners that Beam reaches through a job server."""

from __future__ import annotations

import collections
import contextlib
import logging
import os
import re
import signal
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.worker import sdk_worker

from beam_pipelines.errors import JobError
from beam_pipelines.runners.flink import FlinkMaster
from beam_pipelines.runners.worker_pool import worker_pool
from beam_pipelines.storage import without_credentials

_FLINK_DEFAULTS = [
    # Without checkpoints Flink restarts nothing, and one lost task manager would end the job.
    "--number_of_execution_retries=3",
    "--execution_retry_delay=15000",  # Time for a new one to start.
    # Otherwise all the slots of a task manager share one Python process.
    "--sdk_worker_parallelism=0",
]
_JOB_SERVER_LOGGERS = ("FlinkJarJobServer", "SparkJarJobServer", "PrismJobServer")
_SHUT_DOWN = re.compile("cannot schedule new futures|Channel closed")


def with_defaults(runner: str, arguments: Sequence[str]) -> list[str]:
    """Beam's flags for `runner`: the user's, less any credentials, after our defaults so that theirs win."""
    arguments = without_credentials(arguments)
    kind = runner.lower().removesuffix("runner")
    if kind not in ("flink", "portable"):  # Other job servers ignore Flink's flags.
        return list(arguments)
    # It would warn that it does not know the retry flags, which it passes on all the same.
    logging.getLogger("apache_beam.options.pipeline_options").setLevel(logging.ERROR)
    given = PipelineOptions(list(arguments))
    master = _flink_master(given)
    # Flink's jobs are found by name, so no two may share one.
    name = f"{given.get_all_options()['job_name'] or 'beam-pipelines'}-{uuid.uuid4().hex[:8]}"
    return [*_FLINK_DEFAULTS, *(master.default_flags() if master else []), *arguments, f"--job_name={name}"]


def run_on_cluster(pipeline: beam.Pipeline) -> None:
    """Runs the pipeline to its end. With a job server, it does so quietly and an interruption cancels it."""
    if not isinstance(pipeline.runner, PortableRunner):
        pipeline.run().wait_until_finish()
        return
    result = None
    _quieten_beam()
    with _job_server_output() as output, _local_workers(pipeline):
        try:
            with _own_interrupt_handler():
                result = pipeline.run()
            result.wait_until_finish()
        except KeyboardInterrupt:
            _cancel(result, pipeline._options)
            raise
        except (grpc.RpcError, grpc.FutureTimeoutError) as error:
            reason = error.details() if isinstance(error, grpc.Call) else "no answer"
            raise JobError(f"The connection to the job server failed: {reason}") from None
        except RuntimeError as error:
            if str(error).startswith("Service failed to start"):
                lines = dict.fromkeys(output)  # Beam tries three times.
                raise JobError("\n".join(["The job server did not start:", *lines])) from None
            raise


def _flink_master(options: PipelineOptions) -> FlinkMaster | None:
    """None for `[auto]` and `[local]`, and behind a job server elsewhere, which alone may reach it."""
    values = options.get_all_options()
    if values["flink_master"].startswith("[") and values["flink_master"].endswith("]"):
        return None
    return None if values["job_endpoint"] else FlinkMaster(values["flink_master"])


@contextlib.contextmanager
def _own_interrupt_handler() -> Iterator[None]:
    """Beam's handler stops the job server instead of the job, and deadlocks on a second Ctrl-C."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


def _cancel(result: beam.runners.runner.PipelineResult | None, options: PipelineOptions) -> None:
    values = options.get_all_options()
    try:
        if master := _flink_master(options):
            master.cancel(values["job_name"])
        elif result and values["job_endpoint"]:  # One that Beam started ends with us, and its job too.
            result.cancel()
    except Exception as error:
        print(f"The job may still be running, as it could not be cancelled: {error}", file=sys.stderr)


@contextlib.contextmanager
def _local_workers(pipeline: beam.Pipeline) -> Iterator[None]:
    """Stands in for the pool that Beam would open to the network for `--environment_type=LOOPBACK`."""
    pipeline.runner.default_environment(pipeline._options)  # Which is where a runner chooses that type.
    options = pipeline._options.view_as(PortableOptions)
    if options.environment_type != "LOOPBACK":
        yield
        return
    with worker_pool(processes=False) as address:
        options.environment_type, options.environment_config = "EXTERNAL", address
        yield


class _LastLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: collections.deque[str] = collections.deque(maxlen=5)

    def emit(self, record: logging.LogRecord) -> None:
        if not re.match(r"\s+(at |\.\.\. )", record.getMessage()):  # Java's stack frames.
            self.lines.append(record.getMessage())


@contextlib.contextmanager
def _job_server_output() -> Iterator[collections.deque[str]]:
    """The last lines of a job server that Beam starts."""
    handler = _LastLines()
    loggers = [logging.getLogger(name) for name in _JOB_SERVER_LOGGERS]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield handler.lines
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _quieten_beam() -> None:
    """Beam reports a failure four or five times before it raises it. Logging at INFO brings all that back.

    This is never undone, because its threads go on complaining until the process exits.
    """
    if logging.root.isEnabledFor(logging.INFO):
        return
    for name in ("runners.common", "runners.portability", "runners.worker", "utils.subprocess_server"):
        logging.getLogger(f"apache_beam.{name}").setLevel(logging.CRITICAL)
    for logger in map(logging.getLogger, _JOB_SERVER_LOGGERS):
        logger.propagate, logger.handlers = False, [logging.NullHandler()]
    logging.root.addFilter(_is_not_from_beam)
    vars(sdk_worker)["print"] = lambda *_, **__: None  # Worker threads print tracebacks past the log.
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _report_unless_disconnected


def _is_not_from_beam(record: logging.LogRecord) -> bool:
    return f"{os.sep}apache_beam{os.sep}" not in record.pathname


def _report_unless_disconnected(failure: threading.ExceptHookArgs) -> None:
    """Beam's and gRPC's threads end like this when a server goes, or this process exits under them."""
    error = failure.exc_value
    if not isinstance(error, grpc.RpcError) and not _SHUT_DOWN.search(str(error)):
        threading.__excepthook__(failure)
