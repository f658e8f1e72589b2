"""Finding the sample that each row of a table names. Both sides are held as hashes.

A name matches the sample whose key it is, else the one whose path it ends, with or without the extension.
Only if no row at all matches is a looser spelling tried, and then the same one for every row.
"""

from __future__ import annotations

import difflib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.meaning.cells import IMAGE_EXTENSION
from beam_pipelines.questions import choice, question

MISSING, AMBIGUOUS = -1, -2
_PROBES = 2000
_EXTENSION = re.compile(IMAGE_EXTENSION + "(?![^\0])")
_NO_FOLDER = re.compile(r"(?<![^/\0])\.{0,2}/")

Keys = Callable[[], Iterable[tuple[str, Sequence[str]]]]
"""Gives the keys of all samples in batches, each with the path of its input."""


@dataclass(frozen=True)
class Spelling:
    """What is ignored in the names."""

    folders: int = 0
    case: bool = False
    extension: bool = False

    def spell(self, names: Sequence[str], extension: bool = False) -> list[str]:
        """All names are changed as one text, which is several times quicker than one by one."""
        text = "\0".join([name.replace("\0", "\1") for name in names]).replace("\\", "/")
        text = unicodedata.normalize("NFC", text.casefold() if self.case else text)
        if text.startswith("/") or any(mark in text for mark in ("./", "//", "\0/")):
            text = _NO_FOLDER.sub("", text)
        return (_EXTENSION.sub("", text) if extension or self.extension else text).split("\0")[: len(names)]

    def describe(self) -> str:
        folders = "their first folder" if self.folders == 1 else f"their first {self.folders} folders"
        ignored = ((folders, self.folders), ("extensions", self.extension), ("case", self.case))
        return " and ".join(what for what, applies in ignored if applies)


class Matcher:
    """Finds names among the samples of a mask, or among all."""

    def __init__(self, keys: Keys, spelling: Spelling, among: np.ndarray | None = None) -> None:
        self._keys, self._spelling, self._among = keys, spelling, among
        self._indexes: dict[tuple[int, bool], tuple[np.ndarray, np.ndarray]] = {}

    def find(self, names: Sequence[str]) -> np.ndarray:
        """For each name, the number of its sample, MISSING or AMBIGUOUS."""
        names = self._spelling.spell(names)
        if dropped := self._spelling.folders:
            names = [name.split("/", dropped)[-1] for name in names]
        wanted, found = _hashes(names), np.full(len(names), MISSING)
        # The extension is kept first, because a key such as a row number has none to lose.
        self._look_up(wanted, found, (0, False))
        left = [names[at] for at in np.flatnonzero(found == MISSING)]
        shapes = {(name.count("/") + 1, not _EXTENSION.search(name)) for name in left}
        for shape in [*[(0, True)] * any(is_bare for _, is_bare in shapes), *sorted(shapes)]:
            self._look_up(wanted, found, shape)
        return found

    def _look_up(self, wanted: np.ndarray, found: np.ndarray, shape: tuple[int, bool]) -> None:
        if not len(rows := np.flatnonzero(found == MISSING)):
            return
        if shape not in self._indexes:
            self._indexes[shape] = self._index(*shape)
        hashes, samples = self._indexes[shape]
        if len(hashes):
            places = np.searchsorted(hashes, wanted[rows]).clip(max=len(hashes) - 1)
            found[rows] = np.where(hashes[places] == wanted[rows], samples[places], MISSING)

    def _index(self, depth: int, is_bare: bool) -> tuple[np.ndarray, np.ndarray]:
        """The sorted hashes of the last `depth` parts of each path, or of each key, and their samples."""
        parts = []
        for root, keys in self._keys():
            paths = self._spelling.spell([f"{root}/{key}" for key in keys] if depth else keys, is_bare)
            parts.append(
                _hashes(["/".join(p.rsplit("/", depth)[-depth:]) for p in paths] if depth else paths)
            )
        hashes = np.concatenate(parts)
        samples = np.argsort(hashes).astype(np.int32)
        samples = samples if self._among is None else samples[self._among[samples]]
        hashes = hashes[samples]
        samples[:-1][hashes[:-1] == hashes[1:]] = AMBIGUOUS
        return hashes, samples


def find_spelling(
    path: str, names: Callable[[], Iterable[Sequence[str]]], keys: Keys, samples: int
) -> Spelling:
    """The strictest looser spelling under which a name in the file `path` matches one of a few samples."""
    probes = list(itertools.islice(_paths(keys), 0, None, -(-samples // _PROBES)))
    known = [key for _, key in probes]
    stems = dict(zip(_stems(known), known, strict=True))
    alike = (name for some in names() for name, stem in zip(some, _stems(some), strict=True) if stem in stems)
    near = list(itertools.islice(alike, 4 * _PROBES))
    deepest = max((name.count("/") + 1 for name in Spelling().spell(near)), default=0)
    for spelling in itertools.starmap(Spelling, itertools.product(range(deepest), *[(False, True)] * 2)):
        if np.any(Matcher(lambda: ((root, [key]) for root, key in probes), spelling).find(near) != MISSING):
            return spelling
    name = next(name for some in names() for name in some)
    problem = f"No row of {path} names an image: it has {name!r}, and the input"
    if padded := [key for stem, key in stems.items() if stem.lstrip("0") == _stems([name])[0].lstrip("0")]:
        raise UsageError(
            f"{problem} {padded[0]!r}. The leading zeros differ: "
            "a spreadsheet drops them unless the column is text."
        )
    nearest = (difflib.get_close_matches(name, known, n=1) or known)[0]
    in_order = choice("--path_column", "none", gives="the rows follow the order of the samples")
    raise question(f"{problem} {nearest!r}.", [in_order])


def ambiguity(path: str, name: str, keys: Keys) -> UsageError:
    fits = (f"{root}/{key}" for root, key in _paths(keys) if _stems([key]) == _stems([name]))
    return UsageError(
        f"{path}: {name!r} fits several images, such as {' and '.join(itertools.islice(fits, 2))}. "
        "List the names with their folders and extensions, or narrow --input."
    )


def _paths(keys: Keys) -> Iterator[tuple[str, str]]:
    return ((root, key) for root, some in keys() for key in some)


def _stems(names: Sequence[str]) -> list[str]:
    return [name.rpartition("/")[2] for name in Spelling(case=True, extension=True).spell(names)]


def _hashes(names: Sequence[str]) -> np.ndarray:
    """Python's hash differs between processes, but these never leave this one."""
    return np.fromiter(map(hash, names), np.int64, len(names))
