"""Going on when a worker of the local runner dies. Cluster runners replace their own workers."""

from __future__ import annotations

import contextlib
import functools
import json
import mmap
import os
import struct
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from beam_pipelines import storage
from beam_pipelines.errors import JobError
from beam_pipelines.runners.failures import WorkerDied
from beam_pipelines.wording import first_of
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
_marks: dict[object, Callable[[int], object]] = {}


def survive_crashes(
    attempt: Callable[[frozenset[int]], None], work: Work, tell: Callable[[str], object]
) -> None:
    """Repeats `attempt`, which resumes the job and rejects the samples at the given positions unread.

    A sample that two workers were converting when they died is taken for the cause.
    """
    deaths: Counter[int] = Counter()
    fruitless, results = 0, _results(work)
    while True:
        fatal = frozenset(position for position, count in deaths.items() if count > 1)
        try:
            return attempt(fatal)
        except WorkerDied as death:
            position, batch = _last_mark(work, death.pid)
            deaths.update([position] if position >= 0 else [])
            before, results = results, _results(work)
            found_cause = deaths[position] == 2
            fruitless = 0 if found_cause or results != before else fruitless + 1
            if fruitless == _MOST_FRUITLESS_ATTEMPTS or len(fatal) + found_cause > _MOST_FATAL_SAMPLES:
                advice = _teacher_advice(batch) if position == IN_TEACHER else ""
                raise JobError(f"Workers keep dying. {death}{advice}") from None
            tell(f"{death} Going on with new workers.")
            work.sweep()
        finally:
            for path in _mark_files(work):  # Killed workers leave theirs.
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def crash_mark(work: Work, batch: Sequence[str] = ()) -> Iterator[Callable[[int], object]]:
    """Gives a function with which this process marks the position it is converting, in case it dies of it.

    A mark with the keys of a teacher's `batch` overrides one without. A thread has only one without.
    """
    owner = work.launch, os.getpid(), threading.get_ident(), bool(batch)
    if owner in _marks:
        yield _marks[owner]
        return
    # Mapped, as a system call for each sample shows in a job that keeps bytes. So it is not in the work
    # folder, which may be on a mount that cannot map files.
    descriptor, path = tempfile.mkstemp(prefix=f"{_mark_prefix(work)}{os.getpid()}-")
    try:
        os.write(descriptor, _MARK.pack(_NOTHING) + json.dumps(batch).encode())  # Or a full disk is a crash.
        with mmap.mmap(descriptor, _MARK.size) as mark:
            yield _marks.setdefault(owner, functools.partial(_MARK.pack_into, mark, 0))
    finally:
        _marks.pop(owner, None)
        os.close(descriptor)
        Path(path).unlink(missing_ok=True)


def _mark_prefix(work: Work) -> str:
    return f"beam-pipelines-mark-{work.launch}-"


def _mark_files(work: Work, process: int | str = "*") -> list[Path]:
    return list(Path(tempfile.gettempdir()).glob(f"{_mark_prefix(work)}{process}-*"))


def _last_mark(work: Work, process: int) -> tuple[int, list[str]]:
    """The position that a dead process marked last, and the keys of its teacher's batch if it was at one."""
    marks: list[tuple[int, list[str]]] = []
    for data in map(Path.read_bytes, _mark_files(work, process)):
        with contextlib.suppress(struct.error, ValueError):  # It died while writing the file.
            marks.append((_MARK.unpack_from(data)[0], json.loads(data[_MARK.size :])))
    return max(marks, key=lambda mark: len(mark[1]), default=(_NOTHING, []))


def _teacher_advice(batch: Sequence[str]) -> str:
    keys = first_of(batch, _MOST_KEYS_SHOWN)
    remedy = " Narrow it down with --teacher_batch_size 1." if len(batch) > 1 else ""
    return f" The teacher was running on a batch of {len(batch)}: {keys}.{remedy}"


def _results(work: Work) -> set[str]:
    names = (found.name for folder in (work.runs, work.receipts) for found in storage.list_dir(folder))
    return {name for name in names if not name.startswith(".")}
