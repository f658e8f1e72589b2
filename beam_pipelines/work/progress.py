"""Live progress. Beam's metrics arrive only after the job, so workers leave counts in the work folder."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.work.folder import Work


class Progress(NamedTuple):
    stage: str
    unit: str
    total: int | None
    resumed: int
    """Done before this launch."""
    done: int


def begin_stage(
    work: Work, stage: str, total: int | None = None, done: int = 0, unit: str = "images"
) -> None:
    storage.write(work.scratch("stage"), json.dumps([stage, unit, total, done, time.time()]).encode())


def count_progress(work: Work, stage: str, count: int) -> None:
    """Adds to this process's count. Cheap, as the count is published only now and then."""
    _meter(work.scratch("counts"), os.getpid()).add(stage, count)


def read_progress(work: Work) -> Progress | None:
    """None if the job has not started or has just finished."""
    with contextlib.suppress(OSError):
        stage, unit, total, resumed, _ = json.loads(storage.read(work.scratch("stage")))
        done = resumed + sum(counts.get(stage, 0) for counts, _ in _reports(work))
        return Progress(stage, unit, total, resumed, done if total is None else min(done, total))
    return None


def last_heard(work: Work) -> float:
    """When a worker last reported, by its own clock. 0 if none has."""
    times = [0.0]
    with contextlib.suppress(FileNotFoundError):
        times += (written for _, written in _reports(work))
        times.append(json.loads(storage.read(work.scratch("stage")))[-1])
    return max(times)


def _reports(work: Work) -> Iterator[tuple[dict[str, int], float]]:
    """Each process's counts by stage, and when it wrote them."""
    folder = work.scratch("counts")
    paths = [storage.join(folder, found.name) for found in storage.list_dir(folder) if found.name[0] != "."]
    return map(json.loads, storage.concurrently(storage.read, paths, at=folder))


class _Meter:
    def __init__(self, folder: str) -> None:
        self._path = storage.join(folder, uuid.uuid4().hex)
        self._interval = 0.2 if storage.has_cheap_requests(folder) else 15.0
        self._counts: Counter[str] = Counter()
        self._due = 0.0
        self._lock = threading.Lock()

    def add(self, stage: str, count: int) -> None:
        with self._lock:
            self._counts[stage] += count
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + self._interval
                storage.write(self._path, json.dumps([self._counts, time.time()]).encode())


@functools.lru_cache(maxsize=16)
def _meter(folder: str, process: int) -> _Meter:
    """One for each process: a forked worker must not go on with its parent's."""
    return _Meter(folder)
