"""Loose image files: flat, in class folders at any depth, or below split folders."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources import folder_rules
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.storage.tree import Node, Tree
from transforms.sample import Origin, Sample

FORBIDDEN = "cannot read the file: permission denied"
"""The one reason for a reject that can go away while the file's size and time stay."""

_NO_FILE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
_PARTITIONS_WANTED = 64
_FILES_A_PARTITION = 1024
_FOLDERS_A_PARTITION = 256
_FILES_AHEAD = 64
_GLANCE = 2000
"""How many nodes the launcher looks at to answer a question about a folder."""


class Partition(NamedTuple):
    """Neighbours in one folder. A subfolder comes with all that is below it."""

    nodes: tuple[Node, ...]


class FolderSource(Source):
    """Keys are paths below the root; labels are folder paths below the root or the split folder."""

    labels_are_folders = True

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.has_splits, self.notices = _find_splits(tree)

    def partitions(self) -> Iterator[Partition]:
        return self._divide(self.tree.children(), _PARTITIONS_WANTED)

    def scan(self, partition: Partition) -> Iterator[Entry]:
        return self._entries(partition.nodes)

    def read(self, partition: Partition, entries: Sequence[Entry]) -> Iterator[Sample]:
        return read_files(entries, self.tree.locate, at=self.tree.root)

    def _divide(self, nodes: list[Node], wanted: int) -> Iterator[Partition]:
        """Goes down until there are about `wanted` folders to share out, and lists no further."""
        folders = sum(node.is_dir for node in nodes)
        for is_dir, neighbours in itertools.groupby(nodes, key=lambda node: node.is_dir and folders < wanted):
            if not is_dir:
                yield from _bundles(neighbours, min(math.ceil(folders / wanted), _FOLDERS_A_PARTITION))
                continue
            for node in neighbours:
                yield from self._divide(self._children(node), math.ceil(wanted / folders))

    def _entries(self, nodes: Sequence[Node]) -> Iterator[Entry]:
        for node in nodes:
            if node.is_dir:
                yield from self._entries(self._children(node))
            elif is_image(self.tree, node):
                yield self._entry(node)

    def _children(self, folder: Node) -> list[Node]:
        try:
            return self.tree.children(folder.path)
        except PermissionError:  # No reject can stand for it: its samples and classes are unknown.
            raise UsageError(
                f"Cannot read the folder {self.tree.locate(folder.path)}: permission denied. "
                f"Grant access, or leave it out with --exclude ./{folder.path}."
            ) from None

    def _entry(self, node: Node) -> Entry:
        split, label = folder_rules.place(node.path, self.has_splits)
        return describe_file(Entry(node.path, label, split), lambda: self.tree.stat(node))


def describe_file(entry: Entry, stat: Callable[[], storage.Stat]) -> Entry:
    """`entry` with the size and stamp of its file, or with the reason why it cannot be read."""
    try:
        found = stat()
    except _NO_FILE as error:
        return entry._replace(fault=_unreadable(error))
    return entry._replace(size=found.size, stamp=found.stamp, fault=folder_rules.size_fault(found.size))


def read_files(entries: Sequence[Entry], locate: Callable[[str], str], *, at: str) -> Iterator[Sample]:
    """The samples of entries that are a file each. `locate` gives the path of a key."""

    def announced() -> Iterator[tuple[Entry, str]]:
        for start in range(0, len(entries), _FILES_AHEAD):
            batch = [(entry, locate(entry.key)) for entry in entries[start : start + _FILES_AHEAD]]
            storage.read_soon([(path, 0, entry.size) for entry, path in batch])
            yield from batch

    return storage.concurrently(
        lambda file: read_file(file[0].key, file[1]), announced(), at=at, size=lambda file: file[0].size
    )


def read_file(key: str, path: str) -> Sample:
    """The sample that one file is. If it cannot be read now, a resumed job tries it again."""
    try:
        data = storage.read(path)
    except _NO_FILE as error:
        return Sample(key).rejected(_unreadable(error), may_pass=True)
    return Sample(key, data, origin=Origin(path, 0, data))


def is_image(tree: Tree, node: Node) -> bool:
    """Goes by the extension, so that a damaged image is a reject; by content where the name says nothing."""
    named = folder_rules.names_an_image(node.path)
    if named or (named is False and tree.pattern[-1:] != (storage.basename(node.path),)):
        return named
    return folder_rules.starts_like_an_image(first_bytes(tree, node))


def first_bytes(tree: Tree, node: Node) -> bytes:
    """Enough of a file to tell its format; nothing if it cannot be read."""
    try:
        return storage.read_range(tree.locate(node.path), 0, min(tree.stat(node).size, 4096))
    except (FileNotFoundError, PermissionError):
        return b""


def _bundles(nodes: Iterator[Node], most_folders: int) -> Iterator[Partition]:
    bundle: list[Node] = []
    folders = 0
    for node in nodes:
        bundle.append(node)
        folders += node.is_dir
        if len(bundle) == _FILES_A_PARTITION or (node.is_dir and folders == most_folders):
            yield Partition(tuple(bundle))
            bundle, folders = [], 0
    if bundle:
        yield Partition(tuple(bundle))


def _find_splits(tree: Tree) -> tuple[bool, list[str]]:
    top = tree.children(limit=_GLANCE)

    def holds_images(folder: str) -> bool:
        nodes = itertools.islice(tree.glance(folder, _GLANCE), _GLANCE) if folder else top
        return any(not node.is_dir and is_image(tree, node) for node in nodes)

    return folder_rules.find_splits(tree.root, [node.path for node in top if node.is_dir], holds_images)


def _unreadable(error: OSError) -> str:
    """A reason without the path, which the key gives."""
    if isinstance(error, PermissionError):
        return FORBIDDEN
    return f"cannot read the file: {(error.strerror or str(error)).lower()}"
