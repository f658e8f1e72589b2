"""Loose image files: flat, in class folders at any depth, or below split folders."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.account import Account
from beam_pipelines.sources.base import Entry, TreeParts
from beam_pipelines.sources.large_files import TIFF_ENDINGS, read_image_file
from beam_pipelines.sources.trees import folder_rules, sidecars
from beam_pipelines.sources.trees.contents import Contents, TreeSource
from beam_pipelines.storage.tree import Node, Tree
from transforms.errors import BadImage
from transforms.formats.tiff_regions import LARGE_BYTES
from transforms.headers import sniff
from transforms.sample import Origin, Sample

FORBIDDEN = "cannot read the file: permission denied"
"""The one reason for a reject that can go away while the file's size and time stay."""

NO_FILE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
_PARTITIONS_WANTED = 64
_FILES_A_PARTITION = 1024
_FOLDERS_A_PARTITION = 256
_FILES_AHEAD = 64
_GLANCE = 2000
"""How many nodes the launcher looks at to answer a question about a folder."""


class Siblings(NamedTuple):
    """Neighbours in one folder. A subfolder comes with all that is below it."""

    nodes: Sequence[Node]
    sidecars: dict[str, list[Node]]
    """Those of each image. They are not among the nodes."""


class FolderSource(TreeSource):
    """Keys are paths below the root; labels are folder paths below the root or the split folder."""

    reads_anywhere = True

    def __init__(self, tree: Tree, encoding: str | None = None) -> None:
        # The scan applies --exclude itself, to learn which patterns match.
        self._tree = dataclasses.replace(tree, exclude=())
        self.adopt(dataclasses.replace(_find_contents(tree), encoding=encoding))
        self.notices = self.contents.notices

    @property
    def tree(self) -> Tree:
        return self._tree

    def partitions(self) -> Iterator[Siblings]:
        return self._divide(self._children(""), _PARTITIONS_WANTED)

    def scan_counting(self, partition: Siblings, account: Account) -> Iterator[Entry]:
        contents = self.contents
        texts = storage.concurrently(self._read_sidecars, partition.sidecars.values(), at=self._tree.root)
        for node in partition.nodes:
            files = next(texts) if node.path in partition.sidecars else None
            if node.is_link and not os.path.exists(self._tree.locate(node.path)):
                account.dangling_links += [node.path] * contents.admits(node.path)
            if node.is_dir:
                if contents.admits(node.path, account):
                    yield from self.scan_counting(self._children(node.path), account)
            elif not is_image(self._tree, node):
                for path in (node.path, *(files or ())):
                    contents.leave(path, account)
            elif entry := contents.entry(node.path, account):
                entry = describe_file(entry, functools.partial(self._tree.stat, node))
                yield contents.described(entry, list(files), files.get, account) if files else entry

    def read(self, partition: Siblings, entries: Sequence[Entry]) -> Iterator[Sample]:
        wrapper = self.contents.key_wrapper
        return read_files(entries, lambda key: self._tree.locate(wrapper + key), at=self._tree.root)

    def stamp_of(self, entry: Entry) -> str:
        return entry.stamp and f"{self._tree.root} {entry.size} {entry.stamp}"

    def _divide(self, listing: Siblings, wanted: int) -> Iterator[Siblings]:
        """Goes down until there are about `wanted` folders to share out, and lists no further."""
        folders = sum(node.is_dir for node in listing.nodes)

        def is_entered(node: Node) -> bool:
            return node.is_dir and folders < wanted and self.contents.admits(node.path)

        for entered, neighbours in itertools.groupby(listing.nodes, key=is_entered):
            if entered:
                for node in neighbours:
                    yield from self._divide(self._children(node.path), math.ceil(wanted / folders))
                continue
            for nodes in _bundles(neighbours, min(math.ceil(folders / wanted), _FOLDERS_A_PARTITION)):
                paths = (node.path for node in nodes if node.path in listing.sidecars)
                yield Siblings(nodes, {path: listing.sidecars[path] for path in paths})

    def _children(self, folder: str) -> Siblings:
        try:
            nodes = self._tree.children(folder)
        except PermissionError:  # No reject can stand for it: its samples and classes are unknown.
            raise question(
                f"Cannot read the folder {self._tree.locate(folder)}: permission denied. Grant access.",
                [choice("--exclude", f"./{folder}", gives="it is left out")],
            ) from None
        small = {
            node.path: node for node in nodes if node.path.endswith(sidecars.ENDINGS) and not node.is_dir
        }
        paired = {
            node.path: [small[path] for path in paths]
            for node in (nodes if small else ())
            if not node.is_dir
            and folder_rules.names_an_image(node.path) is not False
            and (paths := sidecars.sidecars_of(node.path, small))
        }
        taken = {node.path for found in paired.values() for node in found}
        return Siblings([node for node in nodes if node.path not in taken] if taken else nodes, paired)

    def _read_sidecars(self, nodes: list[Node]) -> dict[str, bytes | None]:
        files: dict[str, bytes | None] = dict.fromkeys(node.path for node in nodes)
        for node in nodes:
            with contextlib.suppress(*NO_FILE):
                if self._tree.stat(node).size <= sidecars.MOST_BYTES:
                    files[node.path] = storage.read(self._tree.locate(node.path))
        return files


def describe_file(entry: Entry, stat: Callable[[], storage.Stat]) -> Entry:
    """`entry` with the size and stamp of its file, or with the reason why it cannot be read."""
    try:
        found = stat()
    except NO_FILE as error:
        return entry._replace(fault=_unreadable(error))
    fault = None if entry.key.lower().endswith(TIFF_ENDINGS) else folder_rules.size_fault(found.size)
    return entry._replace(size=found.size, stamp=found.stamp, fault=fault)


def read_files(entries: Sequence[Entry], locate: Callable[[str], str], *, at: str) -> Iterator[Sample]:
    """The samples of entries that are a file each. `locate` gives the path of a key."""

    def announced() -> Iterator[tuple[Entry, str]]:
        for start in range(0, len(entries), _FILES_AHEAD):
            batch = [(entry, locate(entry.key)) for entry in entries[start : start + _FILES_AHEAD]]
            storage.read_soon([(path, 0, min(entry.size, LARGE_BYTES)) for entry, path in batch])
            yield from batch

    return storage.concurrently(
        lambda file: read_file(file[0].key, file[1], file[0].size),
        announced(),
        at=at,
        size=lambda file: file[0].size,
    )


def read_file(key: str, path: str, size: int | None = None) -> Sample:
    """The sample that one file is. If it cannot be read now, a resumed job tries it again."""
    try:
        data = read_image_file(path, size) if path.lower().endswith(TIFF_ENDINGS) else storage.read(path)
    except BadImage as error:
        return Sample(key).rejected(str(error))
    except NO_FILE as error:
        return Sample(key).rejected(_unreadable(error), may_pass=True)
    return Sample(key, data, origin=Origin(path, 0, data))


def is_image(tree: Tree, node: Node) -> bool:
    """Goes by the extension, so that a damaged image is a reject; by content where the name says nothing."""
    named = folder_rules.names_an_image(node.path)
    if named or (named is False and tree.pattern[-1:] != (storage.basename(node.path),)):
        return named
    return bool(sniff(first_bytes(tree, node)))


def first_bytes(tree: Tree, node: Node) -> bytes:
    """Enough of a file to tell its format; nothing if it cannot be read."""
    try:
        return storage.read_range(tree.locate(node.path), 0, min(tree.stat(node).size, 4096))
    except (FileNotFoundError, PermissionError):
        return b""


def _bundles(nodes: Iterator[Node], most_folders: int) -> Iterator[list[Node]]:
    bundle: list[Node] = []
    folders = 0
    for node in nodes:
        bundle.append(node)
        folders += node.is_dir
        if len(bundle) == _FILES_A_PARTITION or (node.is_dir and folders == most_folders):
            yield bundle
            bundle, folders = [], 0
    if bundle:
        yield bundle


def _find_contents(tree: Tree) -> Contents:
    """Looks at a bounded part of the folder, however large."""

    @functools.cache
    def children(folder: str) -> list[Node]:
        try:
            return tree.children(folder, _GLANCE)
        except PermissionError:
            return []

    def below(folder: str) -> Iterator[Node]:
        yield from children(folder)
        for node in children(folder):
            if node.is_dir:
                yield from below(node.path)

    def glance(folder: str) -> Iterator[Node]:
        """Files, at any depth."""
        nodes = itertools.islice(below(folder), _GLANCE * 5)
        return (node for node in nodes if not node.is_dir)

    def has_image(nodes: Iterable[Node]) -> bool:
        return any(not node.is_dir and is_image(tree, node) for node in nodes)

    found = folder_rules.find_splits(
        tree.root,
        "",
        lambda folder: [storage.basename(node.path) for node in children(folder) if node.is_dir],
        lambda folder: has_image(glance(folder)),
        lambda folder: has_image(children(folder)),
    )
    images = (node.path for node in glance("") if folder_rules.names_an_image(node.path))
    first = next(images, "").rpartition("/")[0]
    paths = [node.path for node in children(first) if not node.is_dir]
    has_class_files = sidecars.has_class_files(filter(folder_rules.names_an_image, paths), paths)
    # img2dataset numbers its folders, and leaves a file of statistics beside each.
    is_shard = first.rpartition("/")[2].isdecimal() and storage.exists(tree.locate(f"{first}_stats.json"))
    return Contents(tree.root, tree.exclude, parts=TreeParts(has_classes=not is_shard)).arranged(
        found, has_class_files
    )


def _unreadable(error: OSError) -> str:
    """A reason without the path, which the key gives."""
    if isinstance(error, PermissionError):
        return FORBIDDEN
    return f"cannot read the file: {(error.strerror or str(error)).lower()}"
