"""Batches of samples. Taking many small ones through each step in turn keeps its code in the CPU's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from beam_pipelines.work.crashes import crash_mark
from beam_pipelines.work.folder import Work
from transforms.paired import PairedImage
from transforms.sample import Sample

Mark = Callable[[int], object]
"""Takes the position that is to be blamed if the process dies now."""

_MOST_SAMPLES, _MOST_BYTES = 128, 4 << 20
_ENOUGH_SAMPLES, _ENOUGH_BYTES = 32, 512 << 10
"""A batch that has both ends early, so that its images stay in the cache too."""


def batches(samples: Iterable[Sample], *, singly: bool = False) -> Iterator[list[Sample]]:
    batch, size, most = list[Sample](), 0, 1 if singly else _MOST_SAMPLES
    for sample in samples:
        batch.append(sample)
        size += len(sample.data) if sample.data else sample.width * sample.height * sample.channels
        if sample.columns:
            size += sum(map(_size_of, sample.columns.values()))
        is_full = size >= _ENOUGH_BYTES and (len(batch) >= _ENOUGH_SAMPLES or size >= _MOST_BYTES)
        if is_full or len(batch) == most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size_of(value: Any) -> int:
    """A paired image fills a batch, because it keeps its pixels once they are decoded."""
    if isinstance(value, bytes):
        return _MOST_BYTES if isinstance(value, PairedImage) else len(value)
    return sum(map(_size_of, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


def positions_of(samples: Iterable[Sample]) -> Iterator[int]:
    """The first of each."""
    return map(itemgetter(0), map(attrgetter("positions"), samples))


def marked(samples: Sequence[Sample], mark: Mark) -> Iterator[Sample]:
    """Marks each as it is taken."""
    return in_turn(positions_of(samples), samples, mark)


def one_by_one(some: Iterable[list[Sample]], work: Work) -> Iterator[Sample]:
    """The samples of batches, each marked as it is taken."""
    with crash_mark(work) as mark:
        for batch in some:
            yield from marked(batch, mark)


def in_turn(positions: Iterable[int], samples: Iterable[Sample], mark: Mark) -> Iterator[Sample]:
    """Marks each position before its sample is made."""
    return map(itemgetter(1), zip(map(mark, positions), samples, strict=True))


def no_mark(position: int) -> None:
    """Where no worker stands in for one that dies."""
