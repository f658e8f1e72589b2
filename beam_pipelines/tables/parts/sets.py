"""The sets of image files in a tree. Only some folders are listed, and only in part."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.format.shuffling import spaced
from beam_pipelines.format.splits import split_in
from beam_pipelines.sources.archives.members import SCHEME
from beam_pipelines.sources.trees.folder_rules import names_an_image
from beam_pipelines.storage.tree import Tree
from beam_pipelines.tables.parts.names import (
    ROLE_WORDS,
    Affixes,
    affixes_of,
    best_renaming,
    closeness,
    endings_of,
    words_in,
)

_LISTED, _COUNTED = 400, 100_000
_FOLDERS, _MOST_FOLDERS = 64, 160
_MANY = 12
"""More folders side by side are classes, scenes or patients, and a few stand for all."""
_PROBES = 12
_WORDY = re.compile(r"[-_. ]*[^\W\d_]|.\d+[^\W\d_]{2}")
_LIKELY = ("images", "masks", "labels", "annotations", "gt")
"""A long listing may not reach these."""


@dataclass(eq=False)
class FileSet:
    """The images directly in a folder, or those of them that have a pattern of names."""

    tree: Tree
    folder: str
    files: dict[str, str]
    """The names that were listed, by what they are without the extension."""
    is_whole: bool
    pattern: str = ""

    @functools.cached_property
    def affixes(self) -> list[Affixes]:
        return affixes_of(self.files)

    def path(self, stem: str) -> str | None:
        """The full path of its file of that name, if it has one."""
        if stem in self.files:
            return storage.join(self.tree.locate(self.folder), self.files[stem])
        start, _, end = (self.pattern or "*").partition("*")
        names = (stem + extension for extension in self._extensions)
        name = next(
            (
                name
                for name in names
                if name.startswith(start) and name.endswith(end) and self.has_unlisted(name)
            ),
            None,
        )
        return name and storage.join(self.tree.locate(self.folder), name)

    def has_unlisted(self, name: str) -> bool:
        """A store lists in order, so the listings of two sets have the same names, and it is not asked."""
        if self.is_whole or not (storage.is_local(self.tree.root) or self.tree.root.startswith(SCHEME)):
            return False
        path = storage.join(self.tree.locate(self.folder), name)
        return os.path.exists(path) if storage.is_local(path) else storage.exists(path)

    @property
    def example(self) -> str:
        return self.path(next(iter(self.files))) or ""

    @functools.cached_property
    def _extensions(self) -> list[str]:
        return sorted({name[len(stem) :] for stem, name in self.files.items()})


def namesakes(one: FileSet, other: FileSet) -> list[tuple[str, str]]:
    """The paths of a few files of each that have the same name. None, unless most of the smaller set has."""
    if len(other.files) < len(one.files):
        return [(ours, theirs) for theirs, ours in namesakes(other, one)]
    stems = list(one.files)
    stems = [stems[at] for at in spaced(len(stems), _PROBES)] if other.is_whole else stems[:_PROBES]

    def has(stem: str) -> bool:
        return other.path(stem) is not None

    if not best_renaming(stems[::4], one.affixes, other.affixes, has)[0]:
        return []
    renaming, hits = best_renaming(stems, one.affixes, other.affixes, has)
    pairs = ((one.path(stem), other.path(renaming.of(stem) or "")) for stem in stems) if renaming else ()
    found = [(ours, theirs) for ours, theirs in pairs if ours and theirs and ours != theirs]
    return found if min(hits, len(found)) * 2 > len(stems) else []


class Survey:
    def __init__(self, tree: Tree, is_wanted: Callable[[str], bool]) -> None:
        """`is_wanted` says whether --exclude lets a path of the tree pass."""
        self.tree, self._is_wanted = tree, is_wanted
        self.subfolders: dict[str, list[str]] = {}
        """The names of those in each folder that was listed."""
        self.examples: set[str] = set()
        """The folders that stand for many beside them."""
        self._entered: set[str] = set()
        self.sets = self._divided(list(self._visit("", _FOLDERS)))

    def count(self, files: FileSet) -> int:
        """How many files a set has. It lists more of a large folder, so it is for the rare need."""
        if files.is_whole:
            return len(files.files)
        paths = (node.path for node in self.tree.children(files.folder, _COUNTED) if not node.is_dir)
        names = (storage.basename(path) for path in paths if names_an_image(path) and self._is_wanted(path))
        return len(fnmatch.filter(names, files.pattern or "*"))

    def _visit(self, folder: str, share: int) -> Iterator[tuple[FileSet, list[str]]]:
        prefix = f"{folder}/" if folder else ""
        try:
            nodes = self.tree.children(folder, _LISTED)
        except PermissionError:
            return
        is_whole, nodes = len(nodes) < _LISTED, [node for node in nodes if self._is_wanted(node.path)]
        below = [node.path[len(prefix) :] for node in nodes if node.is_dir]
        if not is_whole and storage.is_local(self.tree.root):
            likely = sorted({*_LIKELY, *self._entered}.difference(below))
            below += [
                name
                for name in likely
                if os.path.isdir(self.tree.locate(prefix + name)) and self._is_wanted(prefix + name)
            ]
        self.subfolders[folder] = below
        if names := [
            node.path[len(prefix) :] for node in nodes if not node.is_dir and names_an_image(node.path)
        ]:
            yield FileSet(self.tree, folder, _by_stem(names), is_whole), names
        if len(below) > min(_MANY, max(share, 4)):
            telling = list(filter(is_telling, below))
            telling *= len(telling) <= _MANY
            # Trees that mirror each other must be entered at the same places.
            few = sorted(set(below).difference(telling), key=lambda name: (name not in self._entered, name))[
                :3
            ]
            self.examples.update(prefix + name for name in few)
            self._entered.update(few)
            below = [*telling, *few]
        for name in below:
            if len(self.subfolders) < _MOST_FOLDERS:
                yield from self._visit(prefix + name, share // len(below))

    def _divided(self, folders: Sequence[tuple[FileSet, list[str]]]) -> list[FileSet]:
        """`1_left` and `1_right` stay one set if another folder has both names too."""
        sets = []
        for whole, names in folders:
            parts = _sets_in(whole, names)
            twins = (
                other
                for other, _ in folders
                if other is not whole and not whole.files.keys().isdisjoint(other.files)
            )
            is_mirrored = (
                parts and len(whole.files) == len(names) and any(_mirror(whole, other) for other in twins)
            )
            sets += parts if parts and not is_mirrored else [whole]
        return sets


def is_telling(name: str) -> bool:
    return bool(split_in(name)) or not ROLE_WORDS.isdisjoint(words_in(name))


def _mirror(one: FileSet, other: FileSet) -> bool:
    differing = set(one.folder.split("/")) ^ set(other.folder.split("/"))
    is_alike = len(other.files) > 0.8 * len(one.files) and closeness(one.folder, other.folder) >= 0
    return (
        is_alike and not ROLE_WORDS.isdisjoint(words_in(" ".join(differing))) and bool(namesakes(one, other))
    )


def _by_stem(names: Sequence[str]) -> dict[str, str]:
    return {name.rpartition(".")[0]: name for name in names}


def _sets_in(whole: FileSet, names: list[str]) -> list[FileSet]:
    """The sets of one folder that have the same names as each other, if there are such."""
    for patterns in (_by_beginning(names), _by_ending(whole, names)):
        if 1 < len(patterns) <= _MANY:
            sets = [
                FileSet(whole.tree, whole.folder, _by_stem(some), whole.is_whole, pattern)
                for pattern, some in patterns.items()
            ]
            linked = {one for pair in itertools.combinations(sets, 2) if namesakes(*pair) for one in pair}
            if sum(len(one.files) for one in linked) * 2 > len(names):
                return [one for one in sets if one in linked]
    return []


def _by_ending(whole: FileSet, names: Sequence[str]) -> dict[str, list[str]]:
    """A name's ending is the shortest that another file has changed, which may be only its extension."""

    def endings(name: str) -> list[str]:
        stem, dot, extension = name.rpartition(".")
        return [end + dot + extension for end in ("", *filter(_WORDY.match, endings_of(stem)))]

    counts, listed = Counter(end for name in names for end in endings(name)), set(names)
    least = 1 if len(names) < 4 else max(2, len(names) // (4 * _MANY))
    common = [end for end, count in counts.most_common(2 * _MANY) if count >= least]
    found: set[str] = set()
    for name in (names[at] for at in spaced(len(names), 2 * _PROBES + 1 if common[1:] else 0)):
        for end in filter(common.__contains__, endings(name)):
            others = (other for other in common if other != end)
            twins = [
                other
                for other in others
                if (twin := name.removesuffix(end) + other) in listed or whole.has_unlisted(twin)
            ]
            if twins:
                found.update([end, *twins])
                break
    sets, longest = defaultdict[str, list[str]](list), sorted(found, key=len, reverse=True)
    for name in names:
        if end := next((end for end in longest if name.endswith(end)), ""):
            sets[end].append(name)

    def pattern(end: str) -> str:
        """`*_label.png` leaves out the `*_label_viz.png` that `*.png` would cover."""
        own = (each for each in endings(sets[end][0]) if all(name.endswith(each) for name in sets[end]))
        apart = (each for each in own if not any(other.endswith(each) for other in sets if other != end))
        return "*" + next((each for each in apart if each.endswith(end)), end)

    return {pattern(end): some for end, some in sets.items()}


def _by_beginning(names: Sequence[str]) -> dict[str, list[str]]:
    """As `img_1.png` beside `mask_1.png`, or a sample's own folder with `image.png` and `mask.png`."""
    sets = defaultdict(list)
    for name in names:
        start = re.split(r"\d", name, maxsplit=1)[0]
        sets[start if start == name else f"{start}*"].append(name)
    said = (words_in(start.rpartition(".")[0] or start) for start in sets)
    return sets if len(sets) <= _MANY and any(words and words <= ROLE_WORDS for words in said) else {}
