"""Several splits of a dataset as one numbered sequence of records."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.manifest import Manifest, ShardInfo, read_manifest
from beam_pipelines.format.record import Record
from beam_pipelines.layouts import find_layout
from beam_pipelines.layouts.base import ShardReader
from beam_pipelines.layouts.sequence import ShardSequence
from beam_pipelines.wording import suggestion


class Stretch(NamedTuple):
    """The records `start` to `stop` of a shard."""

    root: str
    split: str
    shard: ShardInfo
    start: int
    stop: int

    def reader(self, manifest: Manifest) -> ShardReader:
        return find_layout(manifest.layout).reader(self.root, manifest, self.shard)

    def read(self, manifest: Manifest) -> Iterator[Record | DamageError]:
        for found in self.reader(manifest).read(self.start, self.stop):
            yield found if isinstance(found, DamageError) else found.record


class Records:
    """The records of `splits`, numbered from 0 in that order."""

    def __init__(self, root: str, manifest: Manifest, splits: Sequence[str]) -> None:
        self.root = root
        self.manifest = manifest
        self.splits = list(splits)
        self.starts = [0, *itertools.accumulate(manifest.splits[split].records for split in splits)]
        """The number of each split's first record, and then the count of all."""

    @classmethod
    def open(cls, path: str, splits: Sequence[str] = ()) -> Records:
        """All splits, unless some are named."""
        root = storage.absolute(path)
        manifest = read_manifest(root)
        return cls(root, manifest, chosen_splits(list(manifest.splits), splits))

    def __len__(self) -> int:
        return self.starts[-1]

    def shards(self) -> Iterator[Stretch]:
        for split in self.splits:
            for shard in self.manifest.splits[split].shards:
                yield Stretch(self.root, split, shard, 0, shard.records)

    def fetch(self, numbers: Iterable[int]) -> Iterator[tuple[int, Record]]:
        """Each of the records once, by rising number, which reads no shard twice. Raises DamageError."""
        rising = sorted(set(numbers))
        return zip(rising, ShardSequence(self.root, self.manifest, self.splits).fetch(rising), strict=True)


def chosen_splits(present: Sequence[str], wanted: Sequence[str]) -> list[str]:
    for name in wanted:
        if name not in present:
            raise UsageError(
                f"--splits: there is no split {name!r}; there are {', '.join(present)}."
                + suggestion(name, present)
            )
    return [name for name in present if name in wanted or not wanted]


def class_name(classes: Sequence[str], label: int | None) -> str | None:
    """The label's number where classes have no names, and None for a sample without a label."""
    if label is None or label < 0:
        return None
    return classes[label] if label < len(classes) else str(label)


def digest(*values: object, content: bytes = b"") -> int:
    """64 bits that stand for some plain values and a block of bytes, the same in every process."""
    hashed = hashlib.sha256(ascii(values).encode())
    hashed.update(content)
    return int.from_bytes(hashed.digest()[:8], "little")


def printable(text: str) -> str:
    """A name from the data, with control characters and bytes that are not UTF-8 spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
