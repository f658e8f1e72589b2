"""Running the bundles of a stage at the same time, in processes or in threads."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import wait
from typing import Any

from beam_pipelines.runners.bundle import run_bundle
from beam_pipelines.runners.failures import WorkerDied
from beam_pipelines.runners.processes import Process
from beam_pipelines.runners.stage import Stage
from beam_pipelines.runners.worker import Settings

_POLL_SECONDS = 0.2


def run_here(stage: Stage) -> list[bytes]:
    """Runs a stage in this process: in the calling thread if it has one bundle, else in a thread each."""
    if stage.bundles <= 1:
        return [run_bundle(stage, bundle) for bundle in range(stage.bundles)]
    with ThreadPoolExecutor(stage.bundles) as threads:
        try:
            running = [threads.submit(run_bundle, stage, bundle) for bundle in range(stage.bundles)]
            return [bundle.result() for bundle in as_completed(running)]
        finally:
            stage.abandon()  # Threads cannot be killed, but they stop when their input does.


class ProcessPool:
    """Serves worker processes from the calling thread: no other thread can hang or hide a failure."""

    def __init__(self, processes: list[Process], settings: Settings) -> None:
        self._processes = processes
        for process in processes:
            _send(process, settings)

    def run(self, stage: Stage) -> list[bytes]:
        """Each bundle's response. Raises `WorkerFailed` or `WorkerDied` without waiting for the others."""
        for bundle in range(stage.bundles):
            _send(self._processes[bundle], bundle)
        responses: list[bytes] = []
        while len(responses) < stage.bundles:
            for process, name, arguments in self._messages():
                if name == "done":
                    responses.append(arguments[0])
                elif name == "failed":
                    raise arguments[0]
                elif name == "log":
                    logging.getLogger(arguments[0].name).handle(arguments[0])
                else:
                    _send(process, getattr(stage, name)(*arguments))
        return responses

    def _messages(self) -> Iterator[tuple[Process, str, tuple[Any, ...]]]:
        ready = wait([process.pipe for process in self._processes], _POLL_SECONDS)
        for process in self._processes:
            if process.pipe in ready:
                with _watching(process):
                    name, arguments = process.pipe.recv()
                yield process, name, arguments
            # A dead worker's pipe stays open if a child that it forked is still alive.
            elif (exit_code := process.exit_code()) is not None:
                raise WorkerDied(process.pid, exit_code)


def _send(process: Process, message: object) -> None:
    with _watching(process):
        process.pipe.send(message)


@contextlib.contextmanager
def _watching(process: Process) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        process.kill()  # It has almost surely ended, but the wait must not depend on that.
        raise WorkerDied(process.pid, process.exit_code(wait=True) or 0) from None
