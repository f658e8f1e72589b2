"""What the readers of all annotation formats take and give."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.text import as_text
from beam_pipelines.sources.folder_rules import names_an_image
from beam_pipelines.storage.tree import Node, Tree
from transforms.annotations import BOX, LABEL

MAX_SMALL_FILE = 16 << 20
"""The limit for a file about one image, and for a YOLO `.yaml`."""
_EXTENSIONS = {"voc": ".xml", "yolo": ".txt"}


class Found(NamedTuple):
    """A file or folder of annotations, and the images that it is about."""

    format: str
    """`coco`, `captions`, `voc`, `yolo`, `boxes`, `masks`, or `list` for the names of one split."""
    path: str
    images: str | None = None
    """The folder in the input's tree that its names start from. Without it, a name ends a key."""
    split: str | None = None
    """That of all its images."""
    helper: str | None = None
    """For YOLO, the file that names the classes. For VOC, the folder of instance masks."""
    flat: bool = False
    """The folders in its names are those of another machine."""

    def nodes(self) -> Iterator[tuple[Tree, Node]]:
        tree, extension = Tree.of(self.path), _EXTENSIONS.get(self.format, "")
        for node in tree.glance():
            wanted = (
                names_an_image(node.path) if self.format == "masks" else node.path.lower().endswith(extension)
            )
            if wanted and not node.is_dir:
                yield tree, node

    def pattern(self) -> str:
        """What covers its files, and no others that lie beside the images."""
        if self.format == "list" and self.images:  # VOC's other lists repeat these.
            return storage.parent(self.path)
        is_beside = self.path == self.images and self.format in _EXTENSIONS
        return f"{self.path}/*{_EXTENSIONS[self.format]}" if is_beside else self.path

    def files(self) -> Iterator[str]:
        """Every file that is read for it."""
        return (tree.locate(node.path) for tree, node in self._all_nodes())

    def stamps(self) -> Iterator[tuple[object, ...]]:
        for tree, node in self._all_nodes():
            with contextlib.suppress(FileNotFoundError, PermissionError):
                stat = tree.stat(node)
                yield node.path, stat.size, stat.stamp

    def _all_nodes(self) -> Iterator[tuple[Tree, Node]]:
        yield from self.nodes()
        if self.helper:
            yield from Found("masks" if self.format == "voc" else "list", self.helper).nodes()

    def contents(self) -> Iterator[tuple[str, bytes | str]]:
        """The path below `path` of each small file, with its bytes or else the reason why it has none."""

        def read(file: tuple[Tree, Node]) -> tuple[str, bytes | str]:
            tree, node = file
            try:
                if tree.stat(node).size > MAX_SMALL_FILE:
                    return node.path, f"it is over {MAX_SMALL_FILE >> 20} MiB"
                return node.path, storage.read(tree.locate(node.path))
            except (FileNotFoundError, PermissionError) as error:
                return node.path, (error.strerror or str(error)).lower()

        return storage.concurrently(read, self.nodes(), at=self.path)


@dataclass
class Parsed:
    """The content of one `Found`. Labels are still a list of ids and names."""

    images: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each image's columns, by its name."""
    empty: dict[str, Any] | None = None
    """The columns of an image without objects, where the format has objects."""
    splits: dict[str, str] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)
    keypoints: tuple[str, ...] = ()
    flips: tuple[int, ...] = ()
    notices: list[str] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)


def object_columns(boxes: Sequence[Any], labels: Sequence[int | str]) -> dict[str, Any]:
    return {BOX: floats(boxes).reshape(-1, 4), LABEL: labels}


def unused_outlines(count: int, found: Found) -> list[Unused]:
    where = f"those in {storage.basename(found.path)}"
    return [Unused("outline", count, where, "--instance_masks")] if count else []


def floats(values: Sequence[Any]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)


def box_around(points: np.ndarray) -> list[float]:
    return [*points.min(axis=0), *points.max(axis=0)] if len(points) else [math.nan] * 4


def stated_size(width: Any, height: Any) -> tuple[int, int]:
    """Zeros where there is none."""
    try:
        size = round(float(width)), round(float(height))
    except (TypeError, ValueError, OverflowError):
        return 0, 0
    return size if 0 < min(size) <= max(size) < 1 << 31 else (0, 0)


def read_text(path: str, limit: int = MAX_SMALL_FILE) -> str:
    if storage.stat(path).size > limit:
        raise UsageError(f"{path} is over {limit >> 20} MiB, which is too large for such a file.")
    return as_text(storage.read(path))


def read_lines(path: str) -> list[str]:
    return [line for line in map(str.strip, read_text(path, 1 << 30).splitlines()) if line]
