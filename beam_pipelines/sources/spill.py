"""What a source made in Python holds, kept in a temporary file so that the source itself stays small."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.fields import field_name

_ROWS_A_PAGE = 1024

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


class SpilledFields:
    """A user's table, as pickled pages at the end of a spill."""

    def __init__(self, caller: str, fields: Fields | None, rows: int, spill: Spill) -> None:
        try:
            named = () if fields is None else fields.items()
            columns = {field_name(str(name)): list(values) for name, values in named}
        except (AttributeError, TypeError):
            raise UsageError(f"{caller}: fields must be a DataFrame, or a dictionary of lists.") from None
        for name, values in columns.items():
            if len(values) != rows:
                raise UsageError(
                    f"{caller} got {rows} images and {len(values)} values of the field {name!r}."
                )
        self.path, self.offsets = spill.path, [spill.size]
        for start in range(0, rows if columns else 0, _ROWS_A_PAGE):
            numbers = range(start, min(start + _ROWS_A_PAGE, rows))
            page = [{name: _plain(values[at]) for name, values in columns.items()} for at in numbers]
            spill.append(pickle.dumps(page, 4))
            self.offsets.append(spill.size)

    def added_to(self, entries: Iterable[Entry], first: int) -> Iterator[Entry]:
        """`entries`, which are the rows from `first` on, with their fields."""
        if len(self.offsets) == 1:
            return iter(entries)
        page, skipped = divmod(first, _ROWS_A_PAGE)
        spans = itertools.pairwise(self.offsets[page:])
        pages = (pickle.loads(storage.read_range(self.path, start, stop - start)) for start, stop in spans)
        rows = itertools.islice(itertools.chain.from_iterable(pages), skipped, None)
        return (
            entry._replace(fields=row | (entry.fields or {}))
            for entry, row in zip(entries, rows, strict=False)
        )


def _plain(value: Any) -> Any:
    """None for what pandas calls missing."""
    value = value.item() if isinstance(value, np.generic) else value
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value):
        return None
    return str(value) if hasattr(value, "isoformat") else value
