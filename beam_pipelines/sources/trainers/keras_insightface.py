"""Keras_insightface's NPZ files: paths of images, their classes and, after distillation, their embeddings."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import stored_text
from beam_pipelines.meaning.classes import NOT_A_CLASS, as_class
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.numpy_files import describe_npz
from beam_pipelines.sources.arrays.stored import NpyRows
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.trees.image_paths import ImagePaths
from transforms.sample import Sample

PARTITION_ROWS = 4096
_MOST_PASSES = 16
"""Each partition of a compressed file unpacks all the rows before its own, so there are few of them."""


class IndexSource(Source):
    """An entry's offset is its row. There are no `files`, because the images can change without the index."""

    keys_are_names = True

    def __init__(self, path: str, options: SourceOptions) -> None:
        arrays = describe_npz(path)
        for name in ("image_names", "image_classes"):
            if name not in arrays:
                raise UsageError(f"{path} has no array {name}. Check --input.")
        self.names = NpyRows(arrays["image_names"], "image_names")
        self.classes = NpyRows(arrays["image_classes"], "image_classes")
        self.embeddings = NpyRows(arrays["embeddings"], "embeddings") if "embeddings" in arrays else None
        rows = len(self.names)
        if not rows:
            raise UsageError(f"{path} lists no images. Check --input.")
        _expect(self.names, "SU", 1, rows, "paths")
        _expect(self.classes, "iuf", 1, rows, "numbers")
        if self.embeddings is not None:
            _expect(self.embeddings, "f", 2, rows, "vectors")
        self.seekable = self.names.array.unpack is None
        self.paths = ImagePaths.find(path, list(self._names(range(min(rows, 16)))))
        self.notices = self.paths.notices

    def partitions(self) -> Iterator[range]:
        rows = len(self.names)
        step = PARTITION_ROWS if self.seekable else max(PARTITION_ROWS, -(-rows // _MOST_PASSES))
        return (range(start, min(start + step, rows)) for start in range(0, rows, step))

    def scan(self, partition: range) -> Iterator[Entry]:
        rows = zip(partition, self._names(partition), self.classes.take(partition), strict=True)
        named = ((Entry(str(row), as_class(number.item()), offset=row), name) for row, name, number in rows)
        for entry in storage.concurrently(
            lambda pair: self.paths.describe(*pair), named, at=self.paths.folder
        ):
            yield entry._replace(fault=NOT_A_CLASS) if entry.label is None else entry

    def read(self, partition: range, entries: Sequence[Entry]) -> Iterator[Sample]:
        rows = [entry.offset for entry in entries]
        embeddings = itertools.repeat(None) if self.embeddings is None else self.embeddings.take(rows)
        samples = storage.concurrently(
            lambda pair: self.paths.sample(pair[0].key, pair[1]),
            zip(entries, self._names(rows), strict=True),
            at=self.paths.folder,
            size=lambda pair: pair[0].size,
        )
        for sample, embedding in zip(samples, embeddings, strict=False):
            yield sample.replace(embedding=embedding)

    def files_read(self) -> Iterator[str]:
        yield self.names.array.path
        yield from map(self.paths.locate, self._names(range(len(self.names))))

    def _names(self, rows: Iterable[int]) -> Iterator[str]:
        return (stored_text(stored.item()) for stored in self.names.take(rows))


def _expect(array: NpyRows, kinds: str, axes: int, rows: int, what: str) -> None:
    if array.dtype.kind not in kinds or len(array.shape) != axes or len(array) != rows:
        raise UsageError(
            f"{array} should be {rows} {what}, but is {array.dtype} of shape {array.shape}. Write it again."
        )
