"""How the names of two sets of files correspond: they are equal, but for what each whole set shares."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from beam_pipelines.format.splits import USUAL_NAMES, split_in, words

IMAGE_WORDS = frozenset({"image", "images", "img", "imgs"})
MASK_WORDS = frozenset(
    ("mask", "masks", "label", "labels", "lbl", "seg", "segmentation", "segmentations", "trimap", "trimaps")
) | {"annot", "annotation", "annotations", "ann", "anno", "annos", "gt", "truth", "groundtruth"}
PAIR_WORDS = frozenset(
    ("hr", "lr", "gt", "truth", "groundtruth", "depth", "input", "inputs", "target", "targets")
)
"""These hardly ever name a class, as `low` or `left` may."""
ROLE_WORDS = (
    IMAGE_WORDS
    | MASK_WORDS
    | PAIR_WORDS
    | {"rgb", "noisy", "clean", "rain", "blur", "sharp", "raw", "paired"}
)

_ENDING = re.compile(r"[-_. ]+(?=[^-_. ])|(?<=[\d)])[^\W\d_]|x(?=\d+$)")
_BEGINNING = re.compile(r"[-_. ]+|(?<=[^\W\d_])(?=\d|$)")
_NUMBERED = re.compile(r"[-_. ]+\d")
_MOST_ENDINGS = 4


class Affixes(NamedTuple):
    start: str = ""
    end: str = ""


class Renaming(NamedTuple):
    """From a name of one set to that of another. Names have no extension."""

    old: Affixes
    new: Affixes

    def of(self, stem: str) -> str | None:
        (start, end), new = self
        if not (stem.startswith(start) and stem.endswith(end, len(start))):
            return None
        return new.start + stem[len(start) : len(stem) - len(end)] + new.end

    def is_plausible(self) -> bool:
        """`cat_1` is not `dog_1`, and `a_1` is not `a_2`. But `img_1` may be `mask_1`."""
        old, new = self
        if _NUMBERED.match(old.end) and _NUMBERED.match(new.end):
            return False
        if bool(old.start) == bool(new.start) and old.start == new.start:
            return not old.start
        return not ROLE_WORDS.isdisjoint(words_in(f"{old.start} {new.start}"))


def words_in(text: str) -> set[str]:
    return {word.lower() for word in words(text)}


def is_plain_name(name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return bool(said := words_in(name)) and said <= IMAGE_WORDS | {"jpeg", "png"}


def endings_of(stem: str) -> list[str]:
    """Shortest first. Each starts a word, so that 10 and 20 do not share their 0."""
    starts = [found.start() for found in _ENDING.finditer(stem)]
    return [stem[start:] for start in reversed(starts[-_MOST_ENDINGS:])]


def affixes_of(stems: Collection[str]) -> list[Affixes]:
    """What all the names share, in each way that it can be cut."""
    first = next(iter(stems))
    start = re.split(r"(?<=\d)", os.path.commonprefix(list(stems)), maxsplit=1)[0]  # noqa: RUF071
    starts = [first[: cut.end()] for cut in _BEGINNING.finditer(first) if cut.end() <= len(start)]
    ends = [end for end in endings_of(first) if all(stem.endswith(end) for stem in stems)]
    return list(
        itertools.starmap(
            Affixes, itertools.product(dict.fromkeys(["", *starts[:1], *starts[-1:]]), ["", *ends])
        )
    )


def best_renaming(
    stems: Sequence[str], ours: Iterable[Affixes], theirs: Iterable[Affixes], has: Callable[[str], bool]
) -> tuple[Renaming | None, int]:
    """The one that takes most of `stems` to names that the other set has, and how many it takes."""
    best, most = None, 0
    renamings = filter(Renaming.is_plausible, itertools.starmap(Renaming, itertools.product(ours, theirs)))
    for renaming in sorted(renamings, key=lambda one: (len("".join(one.old + one.new)), one)):
        if (hits := sum(name is not None and has(name) for name in map(renaming.of, stems))) > most:
            best, most = renaming, hits
            if most == len(stems):
                break
    return best, most


@functools.lru_cache(maxsize=4096)
def marks_of(folder: str) -> frozenset[str]:
    """What can show that two folders belong together: their names, the words in those, and their split."""
    names = folder.split("/")
    return frozenset([*names, *re.split(r"[/_ .-]", folder), f"/{split_of_path(folder)}"]) - {"", "/"}


@functools.lru_cache(maxsize=4096)
def split_of_path(folder: str) -> str:
    """The usual name of the split that the last such folder mentions, or nothing."""
    named = (split_in(re.sub("annot", "_annot", name)) for name in reversed(folder.split("/")))
    return USUAL_NAMES.get(next(filter(None, named), "").lower(), "")


def closeness(one: str, other: str) -> int:
    """Below 0 for the folders of two splits, whose files are never parts of one sample."""
    if len({split_of_path(one), split_of_path(other)} - {""}) > 1:
        return -1
    return len(marks_of(one) & marks_of(other))
