"""Loose image files: flat, in class folders at any depth, or below split folders."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from beam_pipelines import storage
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, Source
from beam_pipelines.sources.splits import is_split
from beam_pipelines.sources.tree import Node, Tree
from transforms.sample import Origin, Sample

# Includes formats that we may not decode: such a photo should be a reject, not go unnoticed.
_IMAGE_EXTENSIONS = frozenset(
    ("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "gif", "bmp", "dib", "tif", "tiff", "tga")
) | frozenset(("ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "avif", "heic", "heif", "jxl"))
_EXTENSION = re.compile(r"\.([a-z][a-z0-9]{0,7})$", re.IGNORECASE)

_PARTITIONS_WANTED = 64
_FILES_A_PARTITION = 1024
_FOLDERS_A_PARTITION = 256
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
        for entry in entries:
            path = self.tree.locate(entry.key)
            try:
                data = storage.read(path)
            except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
                yield Sample(entry.key).rejected(_unreadable("file", error))
            else:
                yield Sample(
                    entry.key, data, origin=Origin(path, 0, data) if storage.is_local(path) else None
                )

    def _divide(self, nodes: list[Node], wanted: int) -> Iterator[Partition]:
        """Goes down until there are about `wanted` folders to share out, and lists no further."""
        folders = sum(node.is_dir for node in nodes)
        for is_dir, neighbours in itertools.groupby(nodes, key=lambda node: node.is_dir and folders < wanted):
            if not is_dir:
                yield from _bundles(neighbours, min(math.ceil(folders / wanted), _FOLDERS_A_PARTITION))
                continue
            for node in neighbours:
                try:
                    children = self.tree.children(node.path)
                except PermissionError:
                    yield Partition((node,))
                else:
                    yield from self._divide(children, math.ceil(wanted / folders))

    def _entries(self, nodes: Sequence[Node]) -> Iterator[Entry]:
        for node in nodes:
            if node.is_dir:
                try:
                    yield from self._entries(self.tree.children(node.path))
                except PermissionError as error:
                    split, _ = self._place(f"{node.path}/")
                    yield Entry(f"{node.path}/", split=split, fault=_unreadable("folder", error))
            elif is_image(self.tree, node):
                yield self._entry(node)

    def _entry(self, node: Node) -> Entry:
        split, label = self._place(node.path)
        try:
            stat = self.tree.stat(node)
        except (FileNotFoundError, PermissionError) as error:
            return Entry(node.path, label, split, fault=_unreadable("file", error))
        fault = f"the file is over {MAX_SAMPLE_BYTES >> 20} MiB" if stat.size > MAX_SAMPLE_BYTES else None
        return Entry(node.path, label, split, size=stat.size, stamp=stat.stamp, fault=fault)

    def _place(self, path: str) -> tuple[str | None, str | None]:
        """The split and the label of a file."""
        folder = path.rpartition("/")[0]
        split, _, label = folder.partition("/") if self.has_splits else ("", "", folder)
        return split or None, label or None


def is_image(tree: Tree, node: Node) -> bool:
    """Goes by the extension, so that a damaged image is a reject; by content where the name says nothing."""
    extension = _EXTENSION.search(node.path)
    if extension and extension[1].lower() in _IMAGE_EXTENSIONS:
        return True
    if extension and tree.pattern[-1:] != (storage.basename(node.path),):
        return False
    from transforms.headers import sniff

    return sniff(first_bytes(tree, node)) is not None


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
    """Whether the top folders are splits, as they are when most of those with images are so named."""
    top = tree.children(limit=_GLANCE)
    folders = [node.path for node in top if node.is_dir]
    named = [name for name in folders if is_split(name)]
    if not named:
        return False, []
    unnamed = (name for name in folders if not is_split(name) and _may_hold_images(tree, name))
    others = list(itertools.islice(unnamed, len(named)))
    if len(others) == len(named):
        notice = f"Took {' and '.join(named)} in {tree.root} for classes, like the folders beside them."
        return False, [f"{notice} If they are splits, give each as --input SPLIT=PATH."] * (len(named) > 1)
    notices = [f"Took {tree.locate(name)} for a split, like the folders beside it." for name in others]
    if any(not node.is_dir and is_image(tree, node) for node in top):
        notices.append(f"The images directly in {tree.root} are in no split folder and have no label.")
    return True, notices


def _may_hold_images(tree: Tree, folder: str) -> bool:
    nodes = itertools.islice(tree.glance(folder, _GLANCE), _GLANCE)
    return any(not node.is_dir and is_image(tree, node) for node in nodes)


def _unreadable(what: str, error: OSError) -> str:
    """A reason without the path, which the key gives."""
    return f"cannot read the {what}: {(error.strerror or str(error)).lower()}"
