"""Going on when a worker of the local runner dies. Cluster runners replace their own workers."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import struct
import uuid
from collections import Counter
from collections.abc import Callable, Iterator

from beam_pipelines import storage
from beam_pipelines.errors import JobError
from beam_pipelines.runners.failures import WorkerDied
from beam_pipelines.work import Work

FATAL = "it crashed a worker twice"

_MOST_FATAL_SAMPLES = 10
"""More than these suggest that the samples are not to blame."""
_MOST_FRUITLESS_ATTEMPTS = 5
_MARK = struct.Struct("<q")


def survive_crashes(
    attempt: Callable[[frozenset[int]], None], work: Work, tell: Callable[[str], object]
) -> None:
    """Repeats `attempt`, which resumes the job and rejects the samples at the given positions unread.

    A sample that was in hand at two deaths is taken for their cause.
    """
    deaths: Counter[int] = Counter()
    fruitless, results = 0, _results(work)
    while True:
        fatal = frozenset(position for position, count in deaths.items() if count > 1)
        try:
            return attempt(fatal)
        except WorkerDied as death:
            position = _in_hand(work, death.pid)
            deaths.update([] if position is None else [position])
            before, results = results, _results(work)
            found_cause = position is not None and deaths[position] == 2
            fruitless = 0 if found_cause or results != before else fruitless + 1
            if fruitless == _MOST_FRUITLESS_ATTEMPTS or len(fatal) + found_cause > _MOST_FATAL_SAMPLES:
                raise JobError(f"Workers keep dying. {death}") from None
            tell(f"{death} Going on with new workers.")
            work.sweep()


@contextlib.contextmanager
def hand_marker(work: Work) -> Iterator[Callable[[int], object]]:
    """Gives a function with which this process says what position it has in hand, in case it dies of it."""
    if not storage.is_local(work.folder):
        yield lambda position: None
        return
    path = work.scratch("in-hand", f"{os.getpid()}-{uuid.uuid4().hex}")  # Threads and hosts share numbers.
    os.makedirs(storage.parent(path), exist_ok=True)
    try:
        # Mapped, as a system call for each sample shows in a job that keeps bytes. Written first, as a full
        # disk would otherwise be a crash.
        with open(path, "w+b", buffering=0) as file:
            file.write(_MARK.pack(-1))
            with mmap.mmap(file.fileno(), _MARK.size) as mark:
                yield functools.partial(_MARK.pack_into, mark, 0)
    finally:
        storage.remove(path)


def _in_hand(work: Work, process: int) -> int | None:
    for found in storage.list_dir(work.scratch("in-hand")):
        if found.name.startswith(f"{process}-") and found.size == _MARK.size:
            (position,) = _MARK.unpack(storage.read(work.scratch("in-hand", found.name)))
            return position if position >= 0 else None
    return None


def _results(work: Work) -> set[str]:
    names = (found.name for folder in (work.runs, work.receipts) for found in storage.list_dir(folder))
    return {name for name in names if not name.startswith(".")}
