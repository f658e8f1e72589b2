"""The idx files of MNIST and its relatives, plain or compressed, and stacked MNIST made from them."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.stored import StoredArray, StoredSource, unpacker
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, Source
from beam_pipelines.sources.streams import BrokenStreamError, open_unpacked, read_exactly, refusing_damage
from transforms.sample import Sample

_STACKS_A_PARTITION = 4096
"""Each partition has a generator of its own, so another number here gives other images."""
_PADDING = 2


def open_idx(path: str, options: SourceOptions) -> Source:
    arrays = _find_arrays(path)
    options, notices = upright_emnist(path, options)
    source = StoredSource(path, arrays, options)
    source.notices += notices
    if "labels" not in arrays:
        source.notices.append(f"{path} has no labels: {_label_files(path)[0]} is not there.")
    return source


def upright_emnist(path: str, options: SourceOptions) -> tuple[SourceOptions, list[str]]:
    """EMNIST's files store columns first, and only their names tell them from MNIST's."""
    if options.axes or not storage.basename(path).lower().startswith("emnist-"):
        return options, []
    notice = (
        "Took the input for EMNIST, which stores columns first: --axes NWH. --axes NHW reads it as stored."
    )
    return dataclasses.replace(options, axes="NWH"), [notice]


class StackedMnistSource(Source):
    """Three digits drawn at random are the red, green and blue planes, and the three digits of the label."""

    heeded_flags = ("stacked_count", "stacked_seed")

    def __init__(self, path: str, options: SourceOptions) -> None:
        self.count, self.seed = options.stacked_count, options.stacked_seed
        arrays = _find_arrays(path)
        self.files = [array.path for array in arrays.values()]
        self.images, self.labels = arrays["images"], arrays.get("labels")
        self.stamps = tuple(storage.stat(file) for file in self.files)
        if not self.images.shape[0] or self.images.end > MAX_SAMPLE_BYTES:
            raise UsageError(f"{path} is empty or over 512 MiB unpacked, so it cannot be stacked.")
        if self.labels:
            if self.labels.shape != self.images.shape[:1] or self._load(self.labels).max() > 9:
                raise UsageError(f"{self.labels.path} does not hold one digit for each image of {path}.")
            self.class_names = [f"{label:03d}" for label in range(1000)]

    def partitions(self) -> range:
        return range(0, self.count, _STACKS_A_PARTITION)

    def scan(self, partition: int) -> Iterator[Entry]:
        draws = self._draws(partition)
        labels = [None] * len(draws)
        if self.labels:
            labels = (self._load(self.labels)[draws] @ np.array([100, 10, 1])).tolist()
        size = 3 * self.images.shape[1] * self.images.shape[2]
        for place, label in enumerate(labels):
            yield Entry(str(partition + place), label, offset=place, size=size)

    def read(self, partition: int, entries: Sequence[Entry]) -> Iterator[Sample]:
        digits, draws = self._load(self.images), self._draws(partition)
        height, width = digits.shape[1:]
        for entry in entries:
            pixels = np.zeros((height + 2 * _PADDING, width + 2 * _PADDING, 3), np.uint8)
            pixels[_PADDING:-_PADDING, _PADDING:-_PADDING] = digits[draws[entry.offset]].transpose(1, 2, 0)
            yield Sample.from_pixels(entry.key, pixels)

    def _draws(self, partition: int) -> np.ndarray:
        # NumPy promises that this generator's numbers never change.
        generator = np.random.RandomState([self.seed % 2**32, partition // _STACKS_A_PARTITION])
        stacks = min(_STACKS_A_PARTITION, self.count - partition)
        return generator.randint(self.images.shape[0], size=(stacks, 3))

    def _load(self, array: StoredArray) -> np.ndarray:
        return _load(array.path, array.offset, array.end, self.stamps).reshape(array.shape)


@functools.lru_cache(maxsize=2)
def _load(path: str, start: int, end: int, _stamps: object) -> np.ndarray:
    with open_unpacked(path) as stream, refusing_damage(path, "idx"):
        data = read_exactly(stream, end)
        stream.read(1)  # Reaches the checksum.
    return np.frombuffer(data, np.uint8, offset=start)


def _find_arrays(path: str) -> dict[str, StoredArray]:
    arrays = {"images": _describe(path, 3)}
    if labels := next((name for name in _label_files(path) if name != path and storage.exists(name)), None):
        arrays["labels"] = _describe(labels, 1)
    return arrays


def _label_files(path: str) -> list[str]:
    name = storage.basename(path).removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    if name == storage.basename(path).removesuffix(".gz"):
        name += "-labels"
    return [storage.join(storage.parent(path), name + ending) for ending in ("", ".gz")]


def _describe(path: str, axes: int) -> StoredArray:
    with open_unpacked(path) as stream, refusing_damage(path, "idx"):
        if read_exactly(stream, 4) != bytes([0, 0, 8, axes]):
            raise BrokenStreamError(f"it does not start like a file of {'images' if axes == 3 else 'labels'}")
        shape = struct.unpack(f">{axes}I", read_exactly(stream, 4 * axes))
    return StoredArray(path, 4 + 4 * axes, shape, np.dtype(np.uint8), unpack=unpacker(path))
