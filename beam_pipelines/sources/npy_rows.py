"""Reading chosen rows of an NPY array that holds something other than images."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.stored_arrays import ArrayReader, StoredArray
from beam_pipelines.sources.streams import refusing_damage


class NpyRows:
    """`name` is that of the array in an NPZ file. Damage raises UsageError."""

    def __init__(self, array: StoredArray, name: str | None = None) -> None:
        self.array, self.name = array, name
        self.shape, self.dtype = array.shape, array.dtype
        if self.dtype.kind not in "biufSU" or not self.shape:
            raise UsageError(
                f"{self} is not plain rows of numbers or texts ({self.dtype}, shape {self.shape}). "
                "Save it again as such."
            )
        array.check_size()

    def __len__(self) -> int:
        return self.shape[0]

    def __str__(self) -> str:
        return f"{self.name} in {self.array.path}" if self.name else self.array.path

    def take(self, rows: Iterable[int]) -> Iterator[np.ndarray]:
        """These rows, which must ascend. A compressed array is read from its start."""
        with contextlib.ExitStack() as stack, refusing_damage(str(self), "an array"):
            reader = ArrayReader(self.array, stack)
            for row in rows:
                yield np.array(reader[row : row + 1][0])
