"""The column file: what tables give each sample in values of any length, in storage order.

Tables come in their own order, so their rows wait on disk, and only their places are held in memory.
"""

from __future__ import annotations

import itertools
import pickle
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from beam_pipelines import storage

_ROWS_A_STEP = 1 << 16


class Values(NamedTuple):
    columns: Mapping[str, Any] = {}
    text: str | None = None
    tags: Sequence[int] = ()


class Conflict(Exception):
    """Two rows give a sample different values. Has the sample's row, and the name of the column."""


@dataclass(frozen=True)
class ColumnFile:
    """Each sample's pickled values, and at `index` the offset of each."""

    path: str
    index: int
    tag_places: np.ndarray | None = None
    """For --label_separator, the attribute that each tag sets."""
    attributes: int = 0
    """How many there are then. An update keeps those that no tag sets any more."""

    def read(self, start: int, stop: int) -> Iterator[Values]:
        ends = np.frombuffer(
            storage.read_range(self.path, self.index + 8 * start, 8 * (stop - start + 1)), "<i8"
        )
        data = storage.read_range(self.path, int(ends[0]), int(ends[-1] - ends[0]))
        for first, last in itertools.pairwise((ends - ends[0]).tolist()):
            yield Values(*pickle.loads(data[first:last])) if last > first else Values()


class ColumnWriter:
    def __init__(self, waiting: IO[bytes]) -> None:
        """`waiting` is an empty file that can be read back."""
        self._file, self._end = waiting, 0
        self._samples, self._offsets, self._sizes = array("I"), array("q"), array("I")
        self.several_texts = 0
        """How many samples were given more than one."""

    def __bool__(self) -> bool:
        return bool(self._samples)

    def add(self, samples: Sequence[int], values: Values) -> None:
        size = self._file.write(pickle.dumps(tuple(values), pickle.HIGHEST_PROTOCOL))
        for sample in samples:
            self._samples.append(sample)
            self._offsets.append(self._end)
            self._sizes.append(size)
        self._end += size

    def write(self, path: str, samples: int) -> ColumnFile:
        self._file.flush()
        raw: IO[bytes] = getattr(self._file, "raw", self._file)  # A buffer would be refilled for every row.
        order = np.argsort(np.frombuffer(self._samples, np.uint32), kind="stable")
        steps = (order[start : start + _ROWS_A_STEP].tolist() for start in range(0, len(order), _ROWS_A_STEP))
        sizes = np.zeros(samples + 1, np.int64)
        with storage.publish(path) as file:
            for sample, places in itertools.groupby(
                itertools.chain.from_iterable(steps), self._samples.__getitem__
            ):
                pieces = []
                for at in places:
                    raw.seek(self._offsets[at])
                    pieces.append(raw.read(self._sizes[at]))
                data = pieces[0] if len(pieces) == 1 else self._merged(sample, pieces)
                file.write(data)
                sizes[sample + 1] = len(data)
            file.write(np.cumsum(sizes).astype("<i8").tobytes())
        return ColumnFile(path, int(sizes.sum()))

    def _merged(self, sample: int, pieces: list[bytes]) -> bytes:
        rows = [Values(*pickle.loads(piece)) for piece in pieces]
        columns: dict[str, Any] = {}
        for name, value in itertools.chain(*(row.columns.items() for row in rows)):
            if columns.setdefault(name, value) is not value and not _same(columns[name], value):
                raise Conflict(sample, name)
        texts = dict.fromkeys(row.text for row in rows if row.text)
        self.several_texts += len(texts) > 1
        tags = [tag for row in rows for tag in row.tags]
        return pickle.dumps((columns, "\n".join(texts) or None, tags), pickle.HIGHEST_PROTOCOL)


def _same(one: Any, other: Any) -> bool:
    return (
        np.array_equal(one, other)
        if isinstance(one, np.ndarray)
        else pickle.dumps(one) == pickle.dumps(other)
    )
