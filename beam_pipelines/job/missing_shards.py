"""Files named like `train-00001-of-00003` say how many they are, so a gap among them is a lost download."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.base import Source
from beam_pipelines.storage.tree import Tree
from beam_pipelines.wording import counted, first_of

_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,6})([-_]of[-_](\d{1,6}))(?!\d)([-_][0-9a-f]{8,})?(.*)")
"""Hugging Face may add a hash, which differs from shard to shard."""


class _Shard(NamedTuple):
    tree: Tree
    folder: str
    """Its path in the tree: empty, or with a closing slash."""
    name: re.Match[str]

    @property
    def number(self) -> int:
        return int(self.name[2])

    def digits(self, number: int) -> str:
        return str(number).zfill(len(self.name[2]))

    def sibling(self, digits: str) -> str:
        return f"{self.name[1]}{digits}{self.name[3]}{'*' * bool(self.name[5])}{self.name[6]}"


def refuse_missing_shards(sources: Sequence[Source]) -> None:
    """A shard is not missed if the user left it out: by naming one file, with a glob, or with --exclude."""
    gaps, patterns = [], []
    for series in _series(sources):
        model = min(series, key=lambda shard: len(shard.name[2]))
        numbers, total = {shard.number for shard in series}, int(model.name[4])
        first = int(total in numbers and 0 not in numbers)
        places = {(shard.tree, shard.folder) for shard in series}
        absent = {model.digits(number) for number in range(first, first + total) if number not in numbers}
        absent -= {digits for tree, folder in places if absent for digits in _empty(tree, folder, model)}
        missing = {
            digits
            for digits in absent
            if any(tree.admits(folder + model.sibling(digits)) for tree, folder in places)
        }
        gaps += [model.tree.locate(model.folder + model.sibling(digits)) for digits in sorted(missing)]
        patterns += [
            folder + model.sibling(digits)
            for folder in sorted({folder for _, folder in places})
            for digits in _patterns(missing, {shard.name[2] for shard in series})
        ]
    if gaps:
        flags = itertools.chain.from_iterable(("--exclude", pattern) for pattern in patterns)
        raise question(
            f"The input lacks {counted(len(gaps), 'numbered shard')}, or cannot read "
            f"{'them' if gaps[1:] else 'it'}: {first_of(gaps, 3)}. Copy or download "
            f"{'them' if gaps[1:] else 'it'} again, unless you want only the rest.",
            [choice(*flags, gives="only the shards that are there")],
        )


def names_shards(pattern: str) -> bool:
    """Such a pattern of --exclude has an effect even where no file matches it."""
    return re.search(r"[-_]of[-_]\d", pattern) is not None


def _series(sources: Sequence[Source]) -> Iterator[list[_Shard]]:
    """The shards of one name. They may lie in several folders, unless a number comes twice."""
    by_name: dict[str, list[_Shard]] = defaultdict(list)
    for source in sources:
        # A folder that lists its own shards, as ours and TFDS's do, is checked against that list.
        if (tree := source.found_in) is None or source.found_as == "folder":
            continue
        top = tree.locate("").rstrip("/") + "/"
        files = [path.removeprefix(top) for path in source.files if path.startswith(top)]
        for path in files or (node.path for node in tree.glance() if not node.is_dir):
            if name := _NUMBERED.fullmatch(storage.basename(path)):
                shard = _Shard(tree, path.removesuffix(name[0]), name)
                by_name[shard.sibling("")].append(shard)
    for shards in by_name.values():
        if len({shard.number for shard in shards}) == len(shards):
            yield shards
            continue
        by_folder: dict[str, list[_Shard]] = defaultdict(list)
        for shard in shards:
            by_folder[shard.tree.locate(shard.folder)].append(shard)
        yield from by_folder.values()


def _empty(tree: Tree, folder: str, like: _Shard) -> Iterator[str]:
    """The numbers of the empty files of a series, which writers with a fixed number of shards leave."""
    for node in tree.children(folder.rstrip("/")):
        name = _NUMBERED.fullmatch(storage.basename(node.path))
        if name and name[0] == like.sibling(name[2]) and not node.is_dir and not tree.stat(node).size:
            yield name[2]


def _patterns(missing: Collection[str], present: Collection[str]) -> list[str]:
    """A few globs that match all missing numbers, and none that is present."""
    taken = {digits[:length] for digits in present for length in range(len(digits) + 1)}
    last: dict[tuple[str, int], set[str]] = defaultdict(set)
    for digits in missing:
        at = next((at for at in range(len(digits)) if digits[: at + 1] not in taken), len(digits) - 1)
        last[digits[:at], len(digits) - at - 1].add(digits[at])
    return [
        start + (f"[{''.join(sorted(options))}]" if len(options) > 1 else min(options)) + "?" * rest
        for (start, rest), options in sorted(last.items())
    ]
