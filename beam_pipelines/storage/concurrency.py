"""Overlapping the round trips to a store."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from beam_pipelines.storage.paths import is_local

T = TypeVar("T")
R = TypeVar("R")

THREADS = 16
_MOST_BYTES = 64 << 20


def concurrently(
    function: Callable[[T], R], items: Iterable[T], *, at: str, size: Callable[[T], int] | None = None
) -> Iterator[R]:
    """`map`, for a function that waits on the storage of the path `at`. For a local path it is just `map`.

    Results and exceptions come in order. It runs ahead by a few items, and by at most 64 MiB of their `size`.
    """
    return map(function, items) if is_local(at) else _ahead(function, items, size)


def for_each(action: Callable[[T], object], items: Iterable[T], *, at: str) -> None:
    """`concurrently`, for the effect alone."""
    deque(concurrently(action, items, at=at), maxlen=0)


def _ahead(function: Callable[[T], R], items: Iterable[T], size: Callable[[T], int] | None) -> Iterator[R]:
    from concurrent.futures import ThreadPoolExecutor

    # A pool for each call, because a process with threads left over cannot fork its workers.
    pool = ThreadPoolExecutor(THREADS)
    pending: deque[tuple[Any, int]] = deque()
    held = 0
    try:
        for item in items:
            cost = size(item) if size else 0
            while pending and (len(pending) >= 2 * THREADS or held + cost > _MOST_BYTES):
                held -= pending[0][1]
                yield pending.popleft()[0].result()
            pending.append((pool.submit(function, item), cost))
            held += cost
        while pending:
            yield pending.popleft()[0].result()
    except KeyboardInterrupt:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()
