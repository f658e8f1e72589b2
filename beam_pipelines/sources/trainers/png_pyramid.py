"""What gansformer's PyTorch trainer reads: a folder of numbered PNGs for each side, and `labels.npy`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.account import Account
from beam_pipelines.sources.arrays.position_labels import DECLARED, labels_at, with_labels
from beam_pipelines.sources.arrays.stored import NpyRows
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.fields import left_out
from beam_pipelines.sources.resolution import chosen_side
from beam_pipelines.sources.trees.folder import describe_file, read_files
from beam_pipelines.storage.tree import Node, Tree
from transforms.sample import Sample

_LABELS = "labels.npy"
_SIDES = [str(2**level) for level in range(2, 15)]
_IMAGE = re.compile(r"[0-9]{1,12}\.png")
_FILES_A_PARTITION = 1024


def pyramid_sides(folder: str, nodes: Sequence[Node]) -> list[int]:
    """Empty unless each folder is named for the size of its image 0: classes can be numbers too."""
    names = [node.path for node in nodes if node.is_dir]
    has_labels = any(node.path == _LABELS for node in nodes)
    if len(names) + has_labels < 2 or not set(names) <= set(_SIDES):
        return []

    def starts_with_its_side(side: str) -> bool:
        for first in ("0.png", "00000000.png"):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                size = storage.read_range(storage.join(folder, f"{side}/{first}"), 12, 12)
                return size == b"IHDR" + int(side).to_bytes(4, "big") * 2
        return False

    return sorted(map(int, names)) if all(map(starts_with_its_side, names)) else []


class PngPyramidSource(Source):
    """Keys are the images' numbers. Image i has row i of the labels, however its name sorts as text."""

    heeded_flags = ("resolution", "stored_labels")
    declared = DECLARED

    def __init__(self, folder: str, sides: Sequence[int], options: SourceOptions) -> None:
        side = chosen_side(folder, sides, options)
        self.level = storage.join(folder, str(side))
        self.notices = [
            f"Took {folder} for a pyramid of PNGs. --input_format folder makes its folders classes."
        ]
        self.unused = left_out("level of the pyramid", [one for one in sides if one != side])
        self.labels: NpyRows | None = None
        if storage.exists(path := storage.join(folder, _LABELS)):
            self.labels_state = storage.stat(path)  # Part of the job's identity.
            self.labels = labels_at(path)

    def partitions(self) -> Iterator[list[str]]:
        names = [node.path for node in Tree(self.level).children()]
        names.sort(key=lambda name: int(name[:-4]) if _IMAGE.fullmatch(name) else -1)
        return (names[at : at + _FILES_A_PARTITION] for at in range(0, len(names), _FILES_A_PARTITION))

    def scan(self, partition: list[str]) -> Iterator[Entry]:
        def describe(name: str) -> Entry:
            stat = functools.partial(storage.stat, storage.join(self.level, name))
            return describe_file(Entry(name[:-4]), stat)

        entries = storage.concurrently(describe, filter(_IMAGE.fullmatch, partition), at=self.level)
        return with_labels(entries, self.labels)

    def scan_counting(self, partition: list[str], account: Account) -> Iterator[Entry]:
        for name in partition:
            if not _IMAGE.fullmatch(name):
                account.leave("file of the pyramid that is no numbered PNG", name)
        return self.scan(partition)

    def read(self, partition: list[str], entries: Sequence[Entry]) -> Iterator[Sample]:
        return read_files(entries, lambda key: storage.join(self.level, f"{key}.png"), at=self.level)

    def files_read(self) -> Iterator[str]:
        yield from [self.labels.array.path] if self.labels else ()
        yield from (storage.join(self.level, name) for names in self.partitions() for name in names)
