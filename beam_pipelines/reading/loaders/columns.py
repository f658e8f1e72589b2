"""What samplers and folds know of every record, from one pass over the shards."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from beam_pipelines.format.record import Record


class Columns(NamedTuple):
    labels: np.ndarray
    """-1 where there is none."""
    images: np.ndarray
    """A hash of the key, which the views of one image share."""

    def at(self, indices: np.ndarray) -> Columns:
        return Columns(self.labels[indices], self.images[indices])


def scan_columns(records: Iterable[Record]) -> Columns:
    rows = ((-1 if record.label is None else record.label, _hash(record.key)) for record in records)
    return Columns(*np.fromiter(rows, np.dtype((np.int64, 2))).T)


def _hash(key: str) -> int:
    digest = hashlib.blake2b(key.encode("utf-8", "surrogateescape"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
