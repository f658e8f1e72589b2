"""Going on when a worker of the local runner dies. Cluster runners replace their own workers."""

from __future__ import annotations

import contextlib
import functools
import json
import mmap
import os
import struct
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import JobError
from beam_pipelines.runners.failures import WorkerDied
from beam_pipelines.wording import first_few
from beam_pipelines.work.folder import Work

FATAL = "it crashed a worker twice"
IN_TEACHER = -2
"""Marked instead of a position while the model runs, as no one sample of its batch can be blamed."""

_MOST_FATAL_SAMPLES = 10
"""More than these suggest that the samples are not to blame."""
_MOST_FRUITLESS_ATTEMPTS = 5
_MOST_KEYS_SHOWN = 16
_NOTHING = -1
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
            position, batch = _in_hand(work, death.pid)
            deaths.update([position] if position >= 0 else [])
            before, results = results, _results(work)
            found_cause = deaths[position] == 2
            fruitless = 0 if found_cause or results != before else fruitless + 1
            if fruitless == _MOST_FRUITLESS_ATTEMPTS or len(fatal) + found_cause > _MOST_FATAL_SAMPLES:
                advice = _teacher_advice(batch) if position == IN_TEACHER else ""
                raise JobError(f"Workers keep dying. {death}{advice}") from None
            tell(f"{death} Going on with new workers.")
            work.sweep()


@contextlib.contextmanager
def hand_marker(work: Work, batch: Sequence[str] = ()) -> Iterator[Callable[[int], object]]:
    """Gives a function with which this process says what position it has in hand, in case it dies of it.

    A marker with the keys of a teacher's `batch` overrides one without.
    """
    if not storage.is_local(work.folder):
        yield lambda position: None
        return
    path = work.scratch("in-hand", f"{os.getpid()}-{uuid.uuid4().hex}")  # Threads and hosts share numbers.
    os.makedirs(storage.parent(path), exist_ok=True)
    try:
        # Mapped, as a system call for each sample shows in a job that keeps bytes. Written first, as a full
        # disk would otherwise be a crash.
        with open(path, "w+b", buffering=0) as file:
            file.write(_MARK.pack(_NOTHING) + json.dumps(batch).encode())
            with mmap.mmap(file.fileno(), _MARK.size) as mark:
                yield functools.partial(_MARK.pack_into, mark, 0)
    finally:
        storage.remove(path)


def _in_hand(work: Work, process: int) -> tuple[int, list[str]]:
    """What a dead process marked last, and the keys of its teacher's batch if it was at one."""
    marks: list[tuple[int, list[str]]] = []
    for found in storage.list_dir(work.scratch("in-hand")):
        if found.name.startswith(f"{process}-"):
            data = storage.read(work.scratch("in-hand", found.name))
            with contextlib.suppress(struct.error, ValueError):  # It died while writing the marker.
                marks.append((_MARK.unpack_from(data)[0], json.loads(data[_MARK.size :])))
    return max(marks, key=lambda mark: len(mark[1]), default=(_NOTHING, []))


def _teacher_advice(batch: Sequence[str]) -> str:
    keys = first_few(batch, _MOST_KEYS_SHOWN)
    remedy = " Narrow it down with --teacher_batch_size 1." if len(batch) > 1 else ""
    return f" The teacher was running on a batch of {len(batch)}: {keys}.{remedy}"


def _results(work: Work) -> set[str]:
    names = (found.name for folder in (work.runs, work.receipts) for found in storage.list_dir(folder))
    return {name for name in names if not name.startswith(".")}
