"""Rows that wait in a temporary file, so that a table of any size needs little memory."""

from __future__ import annotations

import bisect
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import pyarrow as pa

from beam_pipelines.format.arrow import from_bytes, to_bytes


class Spool:
    """Batches of rows in the order in which they came. They need not all have the same columns."""

    def __init__(self, folder: str | None, batches: Iterable[pa.Table] = ()) -> None:
        self.folder = folder
        self._file = tempfile.SpooledTemporaryFile(1 << 20, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self.starts = [0], [0]
        self.types: dict[str, set[pa.DataType]] = {}
        """The types that each column has had."""
        self._latest: tuple[int, pa.Table] = (-1, pa.table({}))
        for batch in batches:
            self.append(batch)

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @property
    def bytes(self) -> int:
        return self._offsets[-1]

    def append(self, batch: pa.Table) -> int:
        """Returns the number of the batch."""
        self._file.seek(self.bytes)
        self._offsets.append(self.bytes + self._file.write(to_bytes(batch)))
        self.starts.append(self.rows + len(batch))
        for field in batch.schema:
            self.types.setdefault(field.name, set()).add(field.type)
        return len(self.starts) - 2

    def __getitem__(self, number: int) -> pa.Table:
        self._file.seek(self._offsets[number])
        return from_bytes(self._file.read(self._offsets[number + 1] - self._offsets[number]))

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.__getitem__, range(len(self.starts) - 1))

    def pieces(self, start: int, stop: int) -> Iterator[pa.Table]:
        """The rows from `start` to `stop`. Asking for neighbouring ranges reads no batch twice."""
        for number in range(bisect.bisect_right(self.starts, start) - 1, len(self.starts) - 1):
            if (first := self.starts[number]) >= stop:
                return
            if self._latest[0] != number:
                self._latest = number, self[number]
            yield self._latest[1][max(start - first, 0) : stop - first]
