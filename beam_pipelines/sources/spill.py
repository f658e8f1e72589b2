"""What a source made in Python holds, kept in a temporary file so that the source itself stays small."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.fields import field_name

BYTES_AT_ONCE = 16 << 20
_VALUES_A_PAGE = 1024

Fields = Mapping[str, Iterable[Any]]


class Spill:
    """A temporary file that lasts as long as the object that made it. Pickled copies only name it."""

    def __init__(self) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="beam-pipelines-")
        os.close(descriptor)
        self.size = 0
        self._hasher = hashlib.blake2b(digest_size=16)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "size": self.size}

    def append(self, data: bytes) -> None:
        with open(self.path, "ab") as file:
            file.write(data)
        self._hasher.update(data)
        self.size += len(data)

    def digest(self) -> str:
        """Stands for the content. Only the object that wrote it knows."""
        return self._hasher.hexdigest()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker has the object too.
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


class SpilledList:
    """Values as pickled pages at the end of a spill."""

    def __init__(self, caller: str, values: Sequence[Any], spill: Spill) -> None:
        self.path, self.offsets = spill.path, [spill.size]
        try:
            # Large values, such as arrays, go fewer to a page.
            step = min(max(BYTES_AT_ONCE // len(pickle.dumps(values[:1], 4)), 1), _VALUES_A_PAGE)
            self.starts = range(0, len(values), step)
            for start in self.starts:
                spill.append(pickle.dumps(values[start : start + step], 4))
                self.offsets.append(spill.size)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"{caller}: items must be picklable, to reach the workers: {error}.") from None

    def page(self, start: int) -> list[Any]:
        """The page that begins with the value number `start`."""
        offset, end = self.offsets[(number := self.starts.index(start)) : number + 2]
        return pickle.loads(storage.read_range(self.path, offset, end - offset))

    def since(self, first: int) -> Iterator[Any]:
        number, skipped = divmod(first, self.starts.step)
        return itertools.islice(
            itertools.chain.from_iterable(map(self.page, self.starts[number:])), skipped, None
        )


def field_rows(caller: str, fields: Fields | None, rows: int) -> list[dict[str, Any] | None]:
    """A user's table as the fields of each entry."""
    try:
        named = () if fields is None else fields.items()
        columns = {field_name(str(name)): list(map(_plain, values)) for name, values in named}
    except (AttributeError, TypeError):
        raise UsageError(f"{caller}: fields must be a DataFrame, or a dictionary of lists.") from None
    for name, values in columns.items():
        if len(values) != rows:
            raise UsageError(f"{caller} got {rows} images and {len(values)} values of the field {name!r}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or [
        None
    ] * rows


def _plain(value: Any) -> Any:
    """None for what pandas calls missing."""
    value = value.item() if isinstance(value, np.generic) else value
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value):
        return None
    return str(value) if hasattr(value, "isoformat") else value
