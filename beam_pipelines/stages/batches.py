"""Batches of samples. Taking many small ones through each step in turn keeps its code in the CPU's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter

from transforms.paired import PairedImage
from transforms.sample import Sample

Mark = Callable[[int], object]
"""Takes the position that is to be blamed if the process dies now."""

_MOST_SAMPLES, _MOST_BYTES = 128, 4 << 20
_ENOUGH_SAMPLES, _ENOUGH_BYTES = 32, 512 << 10
"""A batch that has both ends early, so that its images stay in the cache too."""


def batches(samples: Iterable[Sample], *, singly: bool = False) -> Iterator[list[Sample]]:
    """A paired image ends a batch, because it keeps its pixels once they are decoded."""
    batch, size, most = list[Sample](), 0, 1 if singly else _MOST_SAMPLES
    for sample in samples:
        batch.append(sample)
        size += len(sample.data) if sample.data else sample.width * sample.height * sample.channels
        is_paired = sample.columns and PairedImage in map(type, sample.columns.values())
        is_full = size >= _ENOUGH_BYTES and (len(batch) >= _ENOUGH_SAMPLES or size >= _MOST_BYTES)
        if is_full or len(batch) == most or is_paired:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def positions_of(samples: Iterable[Sample]) -> Iterator[int]:
    """The first of each."""
    return map(itemgetter(0), map(attrgetter("positions"), samples))


def marked(samples: Sequence[Sample], mark: Mark) -> Iterator[Sample]:
    """Marks each as it is taken."""
    return in_turn(positions_of(samples), samples, mark)


def in_turn(positions: Iterable[int], samples: Iterable[Sample], mark: Mark) -> Iterator[Sample]:
    """Marks each position before its sample is made."""
    return map(itemgetter(1), zip(map(mark, positions), samples, strict=True))


def no_mark(position: int) -> None:
    """Where no worker stands in for one that dies."""
