"""The whole input as a few NumPy columns: tens of bytes a sample, and no keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_pipelines.format.shuffling import mix
from beam_pipelines.stages.scan import Page, hash_texts


@dataclass(frozen=True)
class Coded:
    """A column of repeated values: row i holds `values[codes[i]]`."""

    codes: np.ndarray
    values: list[Any]

    def where(self, wanted: Sequence[bool]) -> np.ndarray:
        """A mask of the rows, from one flag for each of `values`."""
        return np.array(wanted, bool)[self.codes]


@dataclass(frozen=True)
class Census:
    """A row for each sample, in storage order."""

    page_starts: np.ndarray
    """The first row of each page, and the number of rows."""
    key_hashes: np.ndarray
    sizes: np.ndarray
    may_start: np.ndarray
    labels: Coded
    """Of (input number, the source's label)."""
    splits: Coded
    """Of (input number, the source's split)."""
    groups: Coded
    """Of (input number, the source's group)."""
    stamps: np.ndarray
    """A hash of each file's size and time, or 0."""
    contents: np.ndarray | None
    """A hash of each image, if the scan was asked for them."""

    def __len__(self) -> int:
        return int(self.page_starts[-1])


def take_census(pages: Iterable[Page]) -> Census:
    """Holds one page at a time. There must be at least one."""
    hashes, sizes, may_start, stamps, contents = [], [], [], [], []
    labels, splits, groups = _Coder(), _Coder(), _Coder()
    for page in pages:
        hashes.append(page.key_hashes)
        sizes.append(np.minimum(page.columns.sizes, 2**31 - 1).astype(np.int32))
        may_start.append(page.may_start)
        stamps.append(_stamps(page))
        if page.contents is not None:
            contents.append(page.contents)
        labels.add(page.input, page.columns.labels)
        splits.add(page.input, page.columns.splits)
        groups.add(page.input, page.columns.groups)
    return Census(
        np.cumsum([0, *map(len, hashes)]),
        _join(hashes),
        _join(sizes),
        _join(may_start),
        labels.coded(),
        splits.coded(),
        groups.coded(),
        _join(stamps),
        _join(contents) if contents else None,
    )


def _stamps(page: Page) -> np.ndarray:
    if not any(stamps := page.columns.stamps):
        return np.zeros(len(stamps), np.uint64)
    return (hash_texts(stamps) ^ mix(np.array(page.columns.sizes))) * np.array(list(map(bool, stamps)))


class _Coder:
    def __init__(self) -> None:
        self._codes: dict[int, dict[Hashable, int]] = defaultdict(dict)
        self._values: list[tuple[int, Hashable]] = []
        self._parts: list[np.ndarray] = []

    def add(self, input: int, column: Sequence[Hashable]) -> None:
        codes = self._codes[input]
        for value in dict.fromkeys(column):
            if value not in codes:
                codes[value] = len(self._values)
                self._values.append((input, value))
        smallest_type = np.min_scalar_type(len(self._values))
        self._parts.append(np.fromiter(map(codes.__getitem__, column), smallest_type, len(column)))

    def coded(self) -> Coded:
        return Coded(_join(self._parts), self._values)


def _join(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenates, and lets go of the parts."""
    whole = np.concatenate(parts)
    parts.clear()
    return whole
