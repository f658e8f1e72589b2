"""Sources made in Python: from arrays, from a list of paths, or from a function."""

from __future__ import annotations

import dataclasses
import numbers
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.digests import describe_code, digest
from beam_pipelines.format.privacy import public_names
from beam_pipelines.options import Options
from beam_pipelines.sources.arrays.source import Partition
from beam_pipelines.sources.arrays.stored import StoredArray, StoredSource
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.spill import Fields, Spill, SpilledFields
from beam_pipelines.sources.trees.folder import describe_file, read_files
from transforms.sample import Sample

_BYTES_AT_ONCE = 16 << 20
_ITEMS_A_PARTITION = 1024

Label = int | str | None


def from_arrays(
    images: Any,
    labels: Any = None,
    *,
    axes: str | None = None,
    image_shape: Sequence[int] | None = None,
    pixel_range: tuple[float, float] | None = None,
    fields: Fields | None = None,
    keep_numbers: bool = False,
) -> Source:
    """The rows of an array as images, keyed by their numbers. The keywords mean what the flags do.

    `fields`, here and in the other two, is a table with a row for each image: a DataFrame, or lists by name.
    Its columns are taken as those of a label file are, by `text_column`, `keep_columns` and the like.
    """
    flags = Options.from_flags(
        axes=axes, image_shape=image_shape, pixel_range=pixel_range, keep_numbers=keep_numbers
    )
    return _SpilledArrays(
        {"images": images} | ({} if labels is None else {"labels": labels}), flags.source, fields
    )


def from_paths(
    paths: Iterable[str | os.PathLike[str]], labels: Iterable[Any] | None = None, fields: Fields | None = None
) -> Source:
    """Image files, keyed by their paths below the folder that they share."""
    if isinstance(paths, str | os.PathLike):
        raise UsageError("from_paths takes a list of paths. Give a folder to convert_dataset as it is.")
    absolute = [storage.absolute(path) for path in paths]
    return _Paths(list(zip(public_names(absolute), absolute, strict=True)), labels, fields)


def from_function(
    extract: Callable[[Any], Any],
    items: Iterable[Any],
    labels: Iterable[Any] | None = None,
    fields: Fields | None = None,
) -> Source:
    """`extract(item)` for each item, called on the workers, and keyed by the item's number.

    It returns an encoded image, uint8 pixels, other numbers for `encoding="float32"`, a Sample, or None to
    filter the item. What it raises fails the job; `Sample("").rejected(reason)` makes a reject.
    """
    return _Extracted(extract, list(items), labels, fields)


class _SpilledArrays(StoredSource):
    def __init__(self, arrays: dict[str, Any], options: Any, fields: Fields | None) -> None:
        self.spill = Spill()
        stored = {name: self._store(name, values) for name, values in arrays.items()}
        super().__init__("from_arrays", stored, options)
        self.has_columns, self.declared = False, {"label": ["labels"] * ("labels" in arrays)}
        self.heeded_flags = ()  # It has keywords instead.
        self.files = ()  # The temporary file's name and time differ from run to run.
        shapes = [(array.shape, array.dtype.str) for array in stored.values()]
        self.fields = SpilledFields("from_arrays", fields, self.stacks[0].rows, self.spill)
        self.fingerprint = digest([self.spill.digest(), shapes, dataclasses.astuple(options)])

    def scan(self, partition: Partition) -> Iterator[Entry]:
        return self.fields.added_to(super().scan(partition), partition.start)

    def _store(self, name: str, values: Any) -> StoredArray:
        try:
            array = np.asarray(values)
            if array.dtype.hasobject:  # As pandas keeps text.
                array = np.array(array.tolist())
        except ValueError:
            array = np.array(None)
        if array.dtype.hasobject or not array.ndim or not array.size:
            raise UsageError(
                f"from_arrays: {name} must be one array of numbers or text, and not empty. "
                "For images of several sizes, use from_function."
            )
        offset, step = self.spill.size, max(_BYTES_AT_ONCE * len(array) // array.nbytes, 1)
        for start in range(0, len(array), step):
            self.spill.append(array[start : start + step].tobytes())
        return StoredArray(self.spill.path, offset, array.shape, array.dtype)


class _Page(NamedTuple):
    """Where a partition's items and labels are in the spill."""

    first: int
    offset: int
    size: int


class _Listed(Source):
    """Items and their labels, spilled as pickled pages. Each page is led by its length."""

    def __init__(
        self, caller: str, items: list[Any], labels: Iterable[Any] | None, fields: Fields | None
    ) -> None:
        classes = [None] * len(items) if labels is None else [_as_label(caller, label) for label in labels]
        if not items or len(classes) != len(items):
            raise UsageError(f"{caller} got {len(items)} items and {len(classes)} labels. Give one for each.")
        self.spill = Spill()
        # Large items, such as arrays, go fewer to a page.
        self.step = min(max(_BYTES_AT_ONCE // len(_pickled(caller, items[0])), 1), _ITEMS_A_PARTITION)
        for first in range(0, len(items), self.step):
            page = _pickled(caller, (items[first : first + self.step], classes[first : first + self.step]))
            self.spill.append(len(page).to_bytes(8, "little") + page)
        self.end = self.spill.size
        self.fields = SpilledFields(caller, fields, len(items), self.spill)

    def partitions(self) -> Iterator[_Page]:
        first = offset = 0
        while offset < self.end:
            size = int.from_bytes(storage.read_range(self.spill.path, offset, 8), "little")
            yield _Page(first, offset + 8, size)
            first, offset = first + self.step, offset + 8 + size

    def _load(self, page: _Page) -> tuple[list[Any], list[Label]]:
        return pickle.loads(storage.read_range(self.spill.path, page.offset, page.size))


class _Paths(_Listed):
    """An item is a key and a path."""

    keys_are_names = True

    def __init__(self, items: list[Any], labels: Iterable[Any] | None, fields: Fields | None) -> None:
        super().__init__("from_paths", items, labels, fields)
        self.first = items[0][1]
        self.fingerprint = self.spill.digest()

    def scan(self, partition: _Page) -> Iterator[Entry]:
        items, labels = self._load(partition)

        def entry(place: int) -> Entry:
            key, path = items[place]
            return describe_file(Entry(key, labels[place], offset=place), lambda: storage.stat(path))

        entries = storage.concurrently(entry, range(len(items)), at=self.first)
        return self.fields.added_to(entries, partition.first)

    def read(self, partition: _Page, entries: Sequence[Entry]) -> Iterator[Sample]:
        items = self._load(partition)[0]
        by_path = [entry._replace(key=items[entry.offset][1]) for entry in entries]
        for entry, sample in zip(entries, read_files(by_path, str, at=self.first), strict=True):
            yield sample.replace(key=entry.key)

    def files_read(self) -> Iterator[str]:
        return (path for page in self.partitions() for _, path in self._load(page)[0])


class _Extracted(_Listed):
    def __init__(
        self,
        extract: Callable[[Any], Any],
        items: list[Any],
        labels: Iterable[Any] | None,
        fields: Fields | None,
    ) -> None:
        super().__init__("from_function", items, labels, fields)
        self.extract = extract
        self.fingerprint = digest([describe_code(extract), self.spill.digest()])

    def scan(self, partition: _Page) -> Iterator[Entry]:
        labels = enumerate(self._load(partition)[1])
        entries = (Entry(str(partition.first + place), label, offset=place) for place, label in labels)
        return self.fields.added_to(entries, partition.first)

    def read(self, partition: _Page, entries: Sequence[Entry]) -> Iterator[Sample]:
        items = self._load(partition)[0]
        return (_as_sample(entry.key, self.extract(items[entry.offset])) for entry in entries)

    def files_read(self) -> Iterator[str]:
        """Items that could be paths, since the function may open them where Python does not see it."""
        for page in self.partitions():
            for item in self._load(page)[0]:
                for part in item if isinstance(item, tuple | list) else [item]:
                    if isinstance(part, str | os.PathLike) and "\0" not in str(part):
                        yield storage.absolute(part)


def _as_sample(key: str, value: Any) -> Sample:
    if value is None:
        return Sample(key).filtered("from_function")
    if isinstance(value, Sample):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return Sample(key, bytes(value))
    if getattr(value, "mode", None) in ("P", "1", "CMYK", "LA", "YCbCr"):  # Pillow's numbers are not colours.
        value = value.convert("RGB")
    try:
        array = np.array(value, order="C")
        are_pixels = array.dtype == np.uint8 and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,), (4,))
        if (
            array.dtype.kind in "biuf"
            and array.ndim
            and array.size
            and not (are_pixels or hasattr(value, "getpixel"))
        ):
            return Sample.from_numbers(key, array)
        return Sample.from_pixels(key, array)
    except ValueError as error:
        raise UsageError(f"from_function got {type(value).__name__} for item {key}. {error}") from None


def _as_label(caller: str, label: Any) -> Label:
    if label is None or isinstance(label, str):
        return None if label is None else str(label)
    if isinstance(label, numbers.Real | np.bool_) and float(label).is_integer():
        return int(float(label)) if not isinstance(label, numbers.Integral) else int(label)
    raise UsageError(f"{caller}: the label {label!r:.60} is neither a whole number nor a name.")


def _pickled(caller: str, value: Any) -> bytes:
    try:
        return pickle.dumps(value, 4)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"{caller}: items must be picklable, to reach the workers: {error}.") from None
