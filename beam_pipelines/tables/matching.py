"""Finding the sample that each row of a label file names. Both sides are held as hashes.

A name matches the sample whose key it is, else the one whose path it ends, with or without the extension.
Only if no row at all matches is a looser spelling tried, and then the same one for every row.
"""

from __future__ import annotations

import difflib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.tables.cells import is_image_name, without_extension

MISSING = -1
_AMBIGUOUS = -2
_PROBES = 2000
_DIGITS = re.compile("([0-9]+)")

Names = Callable[[], Iterable[str]]
Keys = Callable[[], Iterable[tuple[str, str]]]
"""Gives the path of its input and the key, for each sample."""


class AmbiguousNameError(UsageError):
    """A name fits several samples."""


class NoMatchError(UsageError):
    """No name fits any sample."""


@dataclass(frozen=True)
class Spelling:
    """What is ignored in the names."""

    folders: int = 0
    extension: bool = False
    case: bool = False

    def parts(self, name: str) -> list[str]:
        name = unicodedata.normalize("NFC", name.casefold() if self.case else name).replace("\\", "/")
        parts = (without_extension(name) if self.extension else name).split("/")
        return [part for part in parts if part not in ("", ".", "..")] or [name]

    def describe(self) -> str:
        folders = "their first folder" if self.folders == 1 else f"their first {self.folders} folders"
        ignored = ((folders, self.folders), ("extensions", self.extension), ("case", self.case))
        return " and ".join(what for what, applies in ignored if applies)


def match_names(path: str, names: Names, keys: Keys, samples: int) -> tuple[np.ndarray, Spelling]:
    """For each name, the number of its sample or MISSING. `path` is the file that lists the names."""
    spelling = Spelling()
    found = _match(names, keys, spelling)
    if np.all(found == MISSING):
        spelling = _find_spelling(path, names, keys, samples)
        found = _match(names, keys, spelling)
    if np.any(found == _AMBIGUOUS):
        name = next(itertools.islice(names(), int(np.argmax(found == _AMBIGUOUS)), None))
        fits = (f"{root}/{key}" for root, key in keys() if _stem(key) == _stem(name))
        raise AmbiguousNameError(
            f"{path}: {name!r} fits several images, such as {' and '.join(itertools.islice(fits, 2))}. "
            "List the names with their folders and extensions, or narrow --input."
        )
    return found, spelling


def numeric_order(keys: Keys, splits: np.ndarray) -> np.ndarray:
    """The samples with 2 before 10, within each stretch of one input and split."""
    stretches = itertools.groupby(
        zip(keys(), splits.tolist(), strict=True), lambda each: (each[0][0], each[1])
    )
    places = [(at, _numbered(key)) for at, (_, stretch) in enumerate(stretches) for (_, key), _ in stretch]
    return np.array(sorted(range(len(places)), key=places.__getitem__))


def first_against_numbers(keys: Keys) -> tuple[str, str] | None:
    """Neighbouring keys in which the larger number comes first only because they are sorted as text."""
    for (root, key), (next_root, next_key) in itertools.pairwise(keys()):
        if root == next_root and key < next_key:
            first, second = _numbered(key), _numbered(next_key)
            if first[::2] == second[::2] and first > second:
                return key, next_key
    return None


def _numbered(key: str) -> list[str | int]:
    """Text and numbers in turn."""
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(key))]


def _match(names: Names, keys: Keys, spelling: Spelling) -> np.ndarray:
    shapes: set[tuple[int, bool]] = set()

    def listed() -> Iterator[int]:
        for name in names():
            parts = spelling.parts(name)
            parts = parts[min(spelling.folders, len(parts) - 1) :]
            shapes.add((len(parts), is_image_name(parts[-1])))
            yield hash("/".join(parts))

    def offered(depth: int | None, extension: bool) -> Iterator[int]:
        for root, key in keys():
            parts = spelling.parts(key) if depth is None else spelling.parts(f"{root}/{key}")[-depth:]
            yield hash("/".join(parts) if extension else without_extension("/".join(parts)))

    # Python's hash differs between processes, but these never leave this one.
    wanted = np.fromiter(listed(), np.int64)
    found = np.full(len(wanted), MISSING, np.int64)
    # The extension is kept first, since a key such as a row number has none to lose.
    whole = [(None, True), *[(None, False)] * any(not extension for _, extension in shapes)]
    for depth, extension in [*whole, *sorted(shapes)]:
        open_rows = np.flatnonzero(found == MISSING)
        if len(open_rows):
            found[open_rows] = _look_up(wanted[open_rows], np.fromiter(offered(depth, extension), np.int64))
    return found


def _look_up(wanted: np.ndarray, offered: np.ndarray) -> np.ndarray:
    order = np.argsort(offered)
    offered = offered[order]
    last = len(offered) - 1
    places = np.searchsorted(offered, wanted).clip(max=last)
    found = np.where(offered[places] == wanted, order[places], MISSING)
    found[(places < last) & (offered[(places + 1).clip(max=last)] == wanted)] = _AMBIGUOUS
    return found


def _find_spelling(path: str, names: Names, keys: Keys, samples: int) -> Spelling:
    """The strictest under which a name matches one of a few samples."""
    probes = list(itertools.islice(keys(), 0, None, -(-samples // _PROBES)))
    stems = {_stem(key) for _, key in probes}
    near = list(itertools.islice((name for name in names() if _stem(name) in stems), 4 * _PROBES))
    deepest = max((len(Spelling().parts(name)) for name in near), default=0)
    for folders, case, extension in itertools.product(range(deepest), (False, True), (False, True)):
        spelling = Spelling(folders, extension, case)
        if np.any(_match(lambda: near, lambda: probes, spelling) != MISSING):
            return spelling
    name, known = next(iter(names())), [key for _, key in probes]
    nearest = (difflib.get_close_matches(name, known, n=1) or known)[0]
    remedy = "Check --input, and --path_column (`none` takes the rows in the order of the samples)."
    if padded := [key for key in known if _stem(key).lstrip("0") == _stem(name).lstrip("0")]:
        nearest, remedy = (
            padded[0],
            "The leading zeros differ: a spreadsheet drops them unless the column is text.",
        )
    raise NoMatchError(
        f"No row of {path} names an image: it has {name!r}, and the input {nearest!r}. {remedy}"
    )


def _stem(name: str) -> str:
    return Spelling(extension=True, case=True).parts(name)[-1]
