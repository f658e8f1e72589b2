"""Making keys unique, with the shortest prefix that does it."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.privacy import public_names
from beam_pipelines.format.shuffling import mix, rank_in_groups
from beam_pipelines.job.history import inherited_views
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.census import Census
from beam_pipelines.stages.scan import Page, hash_texts
from beam_pipelines.wording import without_secrets
from beam_pipelines.work.folder import load


@dataclass(frozen=True)
class Naming:
    """What is added to the keys of a source."""

    prefixes: dict[tuple[int, str | None], str]
    """By input number and the source's split."""

    def key(self, input: int, split: str | None, key: str, repeat: int) -> str:
        key = self.prefixes[input, split] + key
        return f"{key}#{repeat + 1}" if repeat else key


class Keys:
    """The keys of the census, which are read from its pages whenever they are needed."""

    def __init__(self, census: Census, pages: Sequence[str], job: Job) -> None:
        self._census, self._pages, self._job = census, pages, job
        self.naming, self.ids, self.repeats = name_samples(census, [(i.path, i.split) for i in job.inputs])

    @functools.cached_property
    def final(self) -> np.ndarray:
        """The hash of the key that each row's records get. Stored views of one image share theirs."""
        if not (any(self.naming.prefixes.values()) or self.repeats.any()):
            return self._census.key_hashes
        views, hashes = inherited_views(self._job.inputs), []
        for page, first in zip(self.pages(), self._census.page_starts.tolist(), strict=False):
            repeats = self.repeats[first : first + len(page.key_hashes)] * (views[page.input] == 1)
            parts = zip(page.columns.splits, page.columns.keys, repeats.tolist(), strict=True)
            hashes.append(hash_texts(self.naming.key(page.input, *each) for each in parts))
        return np.concatenate(hashes)

    def pages(self) -> Iterator[Page]:
        return storage.concurrently(load, self._pages, at=self._job.work.folder)

    def own(self) -> Iterator[str]:
        """As the sources give them."""
        return (key for page in self.pages() for key in page.columns.keys)

    def of(self, row: int) -> str:
        """For a message."""
        number = int(np.searchsorted(self._census.page_starts, row, side="right")) - 1
        return load(self._pages[number]).columns.keys[row - self._census.page_starts[number]]


def name_samples(
    census: Census, inputs: Sequence[tuple[str, str | None]]
) -> tuple[Naming, np.ndarray, np.ndarray]:
    """The naming, and for each row a unique id and how many rows before it had the same prefixed key.

    `inputs` are the path of each input and the split that the user gave it.
    """
    names = _input_names([path for path, _ in inputs])
    places = census.splits.values
    by_split = [f"{split or inputs[input][1] or 'train'}/" for input, split in places]
    by_input = [f"{names[input]}/" for input, _ in places]
    by_both = [f"{names[input]}/{split}/" if split else f"{names[input]}/" for input, split in places]

    def ids(prefixes: list[str]) -> np.ndarray:
        return census.key_hashes ^ hash_texts(prefixes)[census.splits.codes]

    most = len(census) if _distinct(census.key_hashes) == len(census) else _distinct(ids(by_both))
    schemes = ([""] * len(places), by_split, by_input, by_both)
    prefixes = next(scheme for scheme in schemes if _distinct(ids(scheme)) == most)
    unique, repeats = ids(prefixes), np.zeros(len(census), np.uint32)
    if most < len(census):
        repeats = rank_in_groups(unique).astype(np.uint32)
        unique[repeats > 0] ^= mix(repeats[repeats > 0])
    return Naming(dict(zip(places, prefixes, strict=True))), unique, repeats


def _distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _input_names(paths: Sequence[str]) -> list[str]:
    """The last part of each path; all that follows their common folder, where that is not enough."""
    names = [os.path.basename(without_secrets(path)) for path in paths]
    return names if len(set(names)) == len(names) else public_names(paths)
