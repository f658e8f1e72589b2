"""Which column of a table holds what: by flag, else by its title, else by its content."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.labels import ALL, NONE, LabelOptions
from beam_pipelines.sources.splits import is_split
from beam_pipelines.tables.cells import (
    as_label,
    as_number,
    counts_up,
    is_blank,
    is_image_name,
    is_prose,
    plain,
)
from beam_pipelines.tables.header import (
    FOLD_TITLES,
    LABEL_TITLES,
    PATH_TITLES,
    SPLIT_QUESTIONS,
    SPLIT_TITLES,
    TEXT_TITLES,
)
from beam_pipelines.tables.typed import items_of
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
_SUBJECT = re.compile(
    "(?i)^(patient|subject|person|user|video|study|case|lesion|slide|session|group)(?![a-z])"
)
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[Dd]$")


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
    text: int | None = None
    group: int | None = None
    kept: list[int] = field(default_factory=list)
    unused: list[int] = field(default_factory=list)
    counter: int | None = None
    """A number for each row, by which other lists may name its image."""
    lists: bool = False
    """The cells of labels are lists."""
    own: bool = False
    """They are a source's own fields."""

    def names(self, columns: Sequence[int]) -> list[str]:
        """Unique, so that two columns with one title do not fall together."""
        titles = [self.titles[at] for at in columns]
        return [f"{title} {at + 1}" if title in titles[:at] else title for at, title in enumerate(titles)]

    def stored_names(self) -> list[str]:
        """Those of the kept columns, which must not pass for annotations."""
        return [
            f"column_{name}" if name.startswith("_") or _is_annotation(name) else name
            for name in self.names(self.kept)
        ]

    def describe(self) -> str:
        single = {"names": self.path, "labels": self.label, "splits": self.split}
        single |= {"text": self.text, "groups": self.group}
        parts = [f"{role} from {self.titles[at]}" for role, at in single.items() if at is not None]
        parts += ["rows in the order of the samples"] * (self.path is None and not self.own)
        if self.attributes:
            parts.append(f"attributes from {first_of(self.names(self.attributes), 3)}")
        if self.kept:
            parts.append(f"kept {first_of(self.stored_names(), 5)}")
        return "; ".join(parts + ["five landmarks"] * bool(self.landmarks))


def find_columns(
    path: str, header: list[str], rows: Sequence[list[str]], options: LabelOptions, *, asked: bool = True
) -> Columns:
    """`rows` are the first of the file. A flag that names a title which this file lacks is passed over.

    In a file that was found and not `asked` for, only titles and flags give a column its role.
    """
    free = _FreeColumns(header, rows)
    name, label = free.one(options.path_column), free.one(options.label_column)
    split, text = free.one(options.split_column), free.one(options.text_column)
    landmarks, attributes = free.named(options.landmark_columns), free.named(options.attribute_columns)
    group, kept = free.place(options.group_column), free.places(options.keep_columns)
    if free.titled(PATH_TITLES):
        _pass_over_addresses(free)
    if name is None and options.path_column != NONE:
        name = _find_names(free)
    if path.lower().endswith(".lst") and not header and name and len(free.titles) > 2:
        free.spend([0])  # im2rec's index, or insightface's mark of an aligned face.
        if name == 1:
            label = free.first([2]) if label is None else label
            landmarks = landmarks or _insightface_landmarks(free)
    landmarks = landmarks or _titled_landmarks(free)
    if split is None and options.split_column != NONE:
        split = _find_splits(free, path)
    counter = _find_counter(free, name)
    captions = free.take(free.titled(TEXT_TITLES))
    free.take([at for at in (group, *kept) if at is not None and at not in free.titled(LABEL_TITLES)])
    prose = free.take([at for at in free.where(is_prose) if at not in free.titled(LABEL_TITLES)])
    free.take(free.titled(_REMARKS))
    if not asked:
        free.take([at for at in free.left if at not in free.titled(LABEL_TITLES)])
    if options.no_labels or options.label_regex:
        with contextlib.suppress(UsageError):
            _find_labels(free, path)  # So that they do not become attributes.
        label = None
    elif not options.label_column and label is None:
        label = _find_labels(free, path, alone=not (captions or prose or ALL in options.keep_columns))
    if not options.text_column:
        text = _find_text(free, path, captions, prose, needed=asked and label is None)
    lists = label is not None and any(items_of(cell) is not None for cell in free.values[label])
    if ALL in options.keep_columns:
        kept += free.without_role([name, label, split, text, *attributes, *landmarks])
    elif asked and not (options.attribute_columns or options.label_separator or lists):
        numbers = free.where(_are_numbers)
        kept += [at for at in numbers if _IDENTIFIER.search(free.header[at])]
        attributes = [at for at in numbers if at not in kept]
    if len(landmarks) not in (0, 10):
        raise UsageError(f"{path} has only {len(landmarks)} of the ten --landmark_columns.")
    kept = list(dict.fromkeys(kept if group is None else [*kept, group]))
    unused = free.without_role([name, label, split, text, *attributes, *landmarks, *kept])
    return Columns(
        free.titles, name, label, split, attributes, landmarks, text, group, kept, unused, counter, lists
    )


def find_own_columns(
    titles: list[str],
    rows: Sequence[list[str]],
    options: LabelOptions,
    others: Sequence[Columns],
    *,
    stored: Collection[str],
    has_splits: bool,
) -> Columns:
    """Of a source's own fields. They give only what the label files, which have the `others`, do not."""
    free = _FreeColumns(titles, rows)

    def places(wanted: Sequence[str]) -> list[int]:
        left = [name for name in wanted if all(place_of(name, other.titles) is None for other in others)]
        return free.places([name for name in left if name in titles or not name.isdecimal()])

    label, split, text, group = (
        next(iter(places([wanted] if wanted else [])), None)
        for wanted in (options.label_column, options.split_column, options.text_column, options.group_column)
    )
    attributes, landmarks = places(options.attribute_columns), places(options.landmark_columns)
    kept = places(options.keep_columns)
    free.spend([at for at, title in enumerate(titles) if title in stored])
    free.take([at for at in (label, split, text) if at is not None])
    if not options.split_column and not has_splits and all(other.split is None for other in others):
        named = [at for at in free.titled(SPLIT_TITLES) if at in free.where(_are_splits)]
        split = free.first(named or free.titled(FOLD_TITLES))
    if not options.text_column and all(other.text is None for other in others):
        text = _find_text(free, "", free.titled(TEXT_TITLES), [], needed=False)
    if options.label_separator and not options.label_column and all(other.label is None for other in others):
        label = free.first(free.titled(LABEL_TITLES))
    roles = [label, split, text, *attributes, *landmarks]
    if ALL in options.keep_columns:
        elsewhere = {name for other in others for name in other.stored_names()}
        kept += [at for at in free.without_role(roles) if titles[at] not in elsewhere]
    kept = [at for at in dict.fromkeys([*kept, group]) if at is not None and titles[at] not in stored]
    if len(landmarks) not in (0, 10):
        raise UsageError(f"The input has only {len(landmarks)} of the ten --landmark_columns.")
    lists = label is not None and any(items_of(cell) is not None for cell in free.values[label])
    unused = free.without_role([*roles, *kept])
    return Columns(
        titles, None, label, split, attributes, landmarks, text, group, kept, unused, None, lists, True
    )


class _FreeColumns:
    """The columns that have no role yet. `take`, `first`, `named` and `one` give them one."""

    def __init__(self, header: list[str], rows: Sequence[list[str]]) -> None:
        width = max(len(header), *map(len, rows))
        self.header = header + [""] * (width - len(header))
        self.headed = bool(header)
        self.titles = [title or f"column {at + 1}" for at, title in enumerate(self.header)]
        self.values = [
            [row[at] for row in rows if at < len(row) and not is_blank(row[at])] for at in range(width)
        ]
        self.left = [at for at in range(width) if self.values[at] or self.header[at]]
        self._notable = list(self.left)

    def spend(self, columns: Sequence[int]) -> None:
        """Takes those that are not worth a mention."""
        self._notable = [at for at in self._notable if at not in columns]
        self.take(columns)

    def without_role(self, used: Sequence[int | None]) -> list[int]:
        return [at for at in self._notable if at not in used]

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
        return self.take(self.places(wanted))

    def one(self, wanted: str | None) -> int | None:
        return self.first(self.places([wanted] if wanted else []))

    def place(self, wanted: str | None) -> int | None:
        return place_of(wanted, self.titles) if wanted else None

    def places(self, wanted: Sequence[str]) -> list[int]:
        return [at for at in map(self.place, wanted) if at is not None]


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
    found = free.titled(SPLIT_TITLES[:2]) or free.where(_are_splits)
    if (
        not found
        and not free.headed
        and len(free.left) == 1
        and "partition" in storage.basename(path).lower()
    ):
        found = free.left  # CelebA's, whose 0, 1 and 2 would pass for classes.
    return free.first(
        [at for at in found if at not in free.titled(LABEL_TITLES)]
        or free.titled((*SPLIT_TITLES, *SPLIT_QUESTIONS, *FOLD_TITLES))
    )


def _find_counter(free: _FreeColumns, name: int | None) -> int | None:
    """Takes the columns that only number the rows."""
    counters = free.where(_counts)
    if free.headed:
        counters = [at for at in counters if plain(free.header[at]) in _COUNTERS]
    else:
        counters = [at for at in counters if name and at == 0 and counts_up(free.values[at])]
    free.take(counters)
    free.spend([at for at in counters if plain(free.header[at]) in ("", "unnamed0")])
    return next(iter(counters), None)


def _find_text(
    free: _FreeColumns, path: str, captions: list[int], prose: list[int], *, needed: bool
) -> int | None:
    """Untitled prose is taken, and a doubt is refused, only where the table has no labels to give."""
    found = [at for at in captions if plain(free.header[at]) == "text"] or captions or prose * needed
    if len(found) > 1 and needed:
        choices = ", ".join(free.titles[at] for at in found)
        raise UsageError(
            f"{path}: the text could be in any of {choices}. Give --text_column, or `none` for it."
        )
    return found[0] if len(found) == 1 else None


def _find_labels(free: _FreeColumns, path: str, *, alone: bool = True) -> int | None:
    """A lone column of numbers is the labels only if `alone`. Beside captions, it is more likely a score."""
    fractional = free.where(_are_fractions)
    if titled := free.titled(LABEL_TITLES):
        return free.first([at for at in titled if at not in fractional])
    filled = free.where(bool)
    if len(filled) == 1 and ((len(free.left) == 1 and alone) or not _are_numbers(free.values[filled[0]])):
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
    rest = free.left[-10:]
    free.spend(free.left)
    return [at for pair in zip(rest[:5], rest[5:], strict=True) for at in pair] if len(rest) == 10 else []


def may_identify(title: str) -> bool:
    return bool(_IDENTIFIER.search(title) or _SUBJECT.search(title))


def _is_annotation(title: str) -> bool:
    return title == "mask" or title.startswith("objects/")


def _are_splits(values: list[str]) -> bool:
    return all(map(is_split, values))


def _are_numbers(values: list[str]) -> bool:
    """Most will do, so that a slip of the hand is reported instead of hiding the column."""
    return sum(as_number(value) is not None for value in values) * 2 > len(values)


def _are_fractions(values: list[str]) -> bool:
    numbers = [as_number(value) for value in values if isinstance(as_label(value), str)]
    return _are_numbers(values) and any(number is not None and number % 1 for number in numbers)


def _counts(values: list[str]) -> bool:
    return all(map(str.isdecimal, values)) and len(set(values)) == len(values)
