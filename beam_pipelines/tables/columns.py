"""Which column of a table holds what: by flag, else by its title, else by its content."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.labels import NONE, LabelOptions
from beam_pipelines.sources.splits import is_split
from beam_pipelines.tables.cells import as_label, as_number, is_blank, is_image_name, plain
from beam_pipelines.tables.header import LABEL_TITLES, PATH_TITLES, SPLIT_QUESTIONS, SPLIT_TITLES
from beam_pipelines.wording import first_of

_POINTS = (
    "lefteye|eyeleft|le",
    "righteye|eyeright|re",
    "nose|nosetip",
    "leftmouth|mouthleft|lm",
    "rightmouth|mouthright|rm",
)
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_COUNTERS = ("", "id", "index", "idx", "no", "row", "unnamed0")


@dataclass(frozen=True)
class Columns:
    """Columns are counted from 0."""

    titles: list[str]
    path: int | None
    """None if row i belongs to the i-th sample."""
    label: int | None
    split: int | None
    attributes: list[int]
    landmarks: list[int]
    """x and y of each of five points, or nothing."""

    def describe(self) -> str:
        single = (("names", self.path), ("labels", self.label), ("splits", self.split))
        parts = [f"{role} from {self.titles[at]}" for role, at in single if at is not None]
        parts += ["rows in the order of the samples"] * (self.path is None)
        if self.attributes:
            names = [self.titles[at] for at in self.attributes]
            parts.append(f"attributes from {first_of(names, 3)}")
        return "; ".join(parts + ["five landmarks"] * bool(self.landmarks))


def find_columns(path: str, header: list[str], rows: Sequence[list[str]], options: LabelOptions) -> Columns:
    """`rows` are the first of the file. A flag that names a title which this file lacks is passed over."""
    free = _FreeColumns(header, rows)
    single = (options.path_column, options.label_column, options.split_column)
    name, label, split = (next(iter(free.named([wanted] if wanted else [])), None) for wanted in single)
    landmarks, attributes = free.named(options.landmark_columns), free.named(options.attribute_columns)
    if free.titled(PATH_TITLES):
        _pass_over_addresses(free)
    if name is None and options.path_column != NONE:
        name = _find_names(free)
    if path.lower().endswith(".lst") and not header and name and len(free.titles) > 2:
        free.take([0])  # im2rec's index, or insightface's mark of an aligned face.
        if name == 1:
            label = free.first([2]) if label is None else label
            landmarks = landmarks or _insightface_landmarks(free)
    landmarks = landmarks or _titled_landmarks(free)
    if split is None and options.split_column != NONE:
        split = _find_splits(free, path)
    free.take(
        [
            at
            for at in free.left
            if header and plain(free.header[at]) in _COUNTERS and _counts(free.values[at])
        ]
    )
    free.take(free.titled(_REMARKS))
    if options.no_labels or options.label_regex:
        with contextlib.suppress(UsageError):
            _find_labels(free, path)  # So that they do not become attributes.
        label = None
    elif not options.label_column:
        label = _find_labels(free, path) if label is None else label
    if not options.attribute_columns:
        attributes = free.take(free.where(_are_numbers))
    if len(landmarks) not in (0, 10):
        raise UsageError(f"{path} has only {len(landmarks)} of the ten --landmark_columns.")
    return Columns(free.titles, name, label, split, attributes, landmarks)


class _FreeColumns:
    """The columns that have no role yet. Whatever a method finds is taken, except by `where`."""

    def __init__(self, header: list[str], rows: Sequence[list[str]]) -> None:
        width = max(len(header), *map(len, rows))
        self.header = header + [""] * (width - len(header))
        self.headed = bool(header)
        self.titles = [title or f"column {at + 1}" for at, title in enumerate(self.header)]
        self.values = [
            [row[at] for row in rows if at < len(row) and not is_blank(row[at])] for at in range(width)
        ]
        self.left = [at for at in range(width) if self.values[at] or self.header[at]]

    def take(self, columns: Sequence[int]) -> list[int]:
        self.left = [at for at in self.left if at not in columns]
        return list(columns)

    def first(self, columns: Sequence[int]) -> int | None:
        return next(iter(self.take(columns[:1])), None)

    def where(self, test: Callable[[list[str]], bool]) -> list[int]:
        return [at for at in self.left if self.values[at] and test(self.values[at])]

    def titled(self, titles: Sequence[str]) -> list[int]:
        return [at for title in titles for at in self.left if plain(self.header[at]) == title]

    def named(self, wanted: Sequence[str]) -> list[int]:
        places = (place_of(name, self.titles) for name in wanted)
        return self.take([at for at in places if at is not None])


def place_of(name: str, titles: Sequence[str]) -> int | None:
    """The column that a flag names, by its title or by its number from 1."""
    if name in titles:
        return titles.index(name)
    if name.isdecimal():
        return int(name) - 1 if 1 <= int(name) <= len(titles) else None
    return next((at for at, title in enumerate(titles) if name != NONE and plain(title) == plain(name)), None)


def _pass_over_addresses(free: _FreeColumns) -> None:
    """Where an image was downloaded from is neither its name nor its label."""
    addresses = free.where(lambda values: all(value.startswith(("http://", "https://")) for value in values))
    free.take([at for at in addresses if at not in free.titled(PATH_TITLES)])


def _find_names(free: _FreeColumns) -> int | None:
    pictured = free.where(lambda values: sum(map(is_image_name, values)) * 2 > len(values))
    titled = free.titled(PATH_TITLES)
    if found := [at for at in titled if at in pictured] or pictured or titled:
        return free.first(found)
    first = free.left[0]
    values = free.values[first]
    if first in free.titled((*LABEL_TITLES, *SPLIT_TITLES)):
        return None
    if _are_numbers(values):
        alone = len(free.left) == 1 and not any(value.startswith("0") and len(value) > 1 for value in values)
        return free.first([first]) if _counts(values) and not alone and set(values) != {"0", "1"} else None
    return free.first([first]) if len(free.left) > 1 or len(set(values)) == len(values) else None


def _find_splits(free: _FreeColumns, path: str) -> int | None:
    found = free.titled(SPLIT_TITLES[:2]) or free.where(lambda values: all(map(is_split, values)))
    if (
        not found
        and not free.headed
        and len(free.left) == 1
        and "partition" in storage.basename(path).lower()
    ):
        found = free.left  # CelebA's, whose 0, 1 and 2 would pass for classes.
    return free.first(
        [at for at in found if at not in free.titled(LABEL_TITLES)]
        or free.titled((*SPLIT_TITLES, *SPLIT_QUESTIONS))
    )


def _find_labels(free: _FreeColumns, path: str) -> int | None:
    fractional = free.where(_are_fractions)
    if titled := free.titled(LABEL_TITLES):
        return free.first([at for at in titled if at not in fractional])
    filled = free.where(bool)
    if len(filled) == 1 and (len(free.left) == 1 or not _are_numbers(free.values[filled[0]])):
        return None if fractional or "[" in free.header[filled[0]] else free.first(filled)
    texts = free.where(lambda values: not _are_numbers(values))
    if len(texts) > 1:
        choices = ", ".join(free.titles[at] for at in texts)
        raise UsageError(
            f"{path}: the labels could be in any of {choices}. Give --label_column, or `none` for it."
        )
    return free.first(texts)


def _titled_landmarks(free: _FreeColumns) -> list[int]:
    for base in (1, 0):
        found = []
        for number, point in enumerate(_POINTS, base):
            for axis in "xy":
                pattern = (
                    f"({point}){axis}|{axis}({point})|(landmark|lm|p|kp)?({axis}{number}|{number}{axis})"
                )
                found += [at for at in free.left if re.fullmatch(pattern, plain(free.header[at]))][:1]
        if len(found) == 10:
            return free.take(found)
    return []


def _insightface_landmarks(free: _FreeColumns) -> list[int]:
    """After the label may come a box, then five x and five y."""
    rest = free.take(free.left)[-10:]
    return [at for pair in zip(rest[:5], rest[5:], strict=True) for at in pair] if len(rest) == 10 else []


def _are_numbers(values: list[str]) -> bool:
    """Most will do, so that a slip of the hand is reported instead of hiding the column."""
    return sum(as_number(value) is not None for value in values) * 2 > len(values)


def _are_fractions(values: list[str]) -> bool:
    numbers = [as_number(value) for value in values if isinstance(as_label(value), str)]
    return _are_numbers(values) and any(number is not None and number % 1 for number in numbers)


def _counts(values: list[str]) -> bool:
    return all(map(str.isdecimal, values)) and len(set(values)) == len(values)
