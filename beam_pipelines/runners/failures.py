"""The ways in which a worker ends a pipeline, and finding its exception in what a runner raises."""

from __future__ import annotations

import re
import signal
import traceback
from collections.abc import Iterable, Iterator

from beam_pipelines.errors import JobError

_STEP_NOTE = r" \[while running '"
"""How Beam's addition to the message of a DoFn's exception begins."""


class WorkerFailed(RuntimeError):
    """A DoFn raised an exception. As on cluster runners, the text is the worker's traceback.

    The exception's `message` and the names of its `classes` come too, since it may not be picklable.
    """

    def __init__(self, text: str, classes: tuple[str, ...] = (), message: str = "") -> None:
        super().__init__(text)
        self.classes, self.message = classes, message

    @classmethod
    def of(cls, error: BaseException) -> WorkerFailed:
        text = "".join(traceback.format_exception(error))
        if _has_step_note(error):  # Beam's copy, which may be of another class.
            error = error.__context__ or error
        return cls(text, tuple(map(_full_name, type(error).__mro__)), str(error))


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


def raised_in_worker(
    error: Exception, kinds: Iterable[type[Exception]]
) -> tuple[type[Exception], str] | None:
    """Which of `kinds` a worker raised to cause a runner's `error`, and its message."""
    by_name = {_full_name(each): kind for kind in kinds for each in _family(kind)}
    if _has_step_note(error):  # Beam's runner for one process raises it as it is.
        error = WorkerFailed.of(error)
    elif isinstance(error, tuple(by_name.values())):
        return None
    if isinstance(error, WorkerFailed) and error.classes:
        return next(((by_name[name], error.message) for name in error.classes if name in by_name), None)
    # A cluster has only text to give. A message runs to Beam's note if there is one, else to a blank line.
    start = rf"^(?:[\w.]+: )*({'|'.join(map(re.escape, by_name))}): "
    noted = re.findall(rf"{start}((?:(?!^During handling of).)*?){_STEP_NOTE}", str(error), re.M | re.S)
    found = noted or re.findall(rf"{start}(.*?)(?:\n\n|\Z)", str(error), re.M | re.S)
    return (by_name[found[-1][0]], found[-1][1].strip()) if found else None


def outside_failure(error: Exception) -> str | None:
    """The reason for a runner's `error`, if a worker's operating system or the cluster itself gave one."""
    if found := re.findall(rf"Error: \[Errno \d+\] (.*?)(?:{_STEP_NOTE}|$)", str(error), re.M):
        return found[-1]
    failed = re.match(r"Pipeline \S+ failed in state \w+: (.*)", str(error))
    return f"The cluster failed the job: {failed[1]}" if failed and "Traceback" not in str(error) else None


def _has_step_note(error: BaseException) -> bool:
    return getattr(error, "_tagged_with_step", False)


def _family(kind: type) -> Iterator[type]:
    yield kind
    child: type
    for child in kind.__subclasses__():
        yield from _family(child)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
