"""The two ways in which a worker ends a pipeline."""

from __future__ import annotations

import signal

from beam_pipelines.errors import JobError


class WorkerFailed(RuntimeError):
    """A DoFn raised an exception. As on cluster runners, the text is the worker's traceback."""


class WorkerDied(JobError):
    """A worker process ended by itself. `exit_code` is minus the signal's number if a signal ended it."""

    def __init__(self, pid: int, exit_code: int) -> None:
        super().__init__(pid, exit_code)
        self.pid = pid
        self.exit_code = exit_code

    def __str__(self) -> str:
        if self.exit_code >= 0:
            return f"Worker process {self.pid} exited with status {self.exit_code}."
        number = -self.exit_code
        name = {known.value: known.name for known in signal.Signals}.get(number, f"signal {number}")
        hint = " The machine may have run out of memory." if number == signal.SIGKILL else ""
        return f"Worker process {self.pid} was killed by {name}.{hint}"
