"""Opening HDF5, and the kind of file that has a dataset for each image file, as ISIC's have."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import h5py
import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.arrays.rows import damage
from beam_pipelines.sources.base import MAX_SAMPLE_BYTES, Entry, Source
from transforms.headers import sniff
from transforms.sample import Sample

_DAMAGE = (OSError, RuntimeError, KeyError, TypeError, ValueError, OverflowError)
_MATLABS_OWN = ("#refs#", "#subsystem#")
"""These groups hold what MATLAB's cells and objects point at."""
_NAMES_A_PARTITION = 512
_PROBED_DATASETS = 8
_MOST_PROBED_BYTES = 64 << 20


@contextlib.contextmanager
def open_file(path: str) -> Iterator[h5py.File]:
    with storage.name_or_stream(path) as target:  # Links to other files need the name.
        try:
            file = h5py.File(target, "r", locking=False)  # Network disks may refuse a lock.
        except OSError as error:
            if "locking flag" not in str(error):
                raise
            file = h5py.File(target, "r")  # This process has it open already, and must ask alike.
        with file:
            yield file


@contextlib.contextmanager
def refusing_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (storage.StoreError, UsageError):
        raise
    except _DAMAGE as error:
        raise UsageError(
            f"{path} cannot be read as HDF5: {error}. Check --input, or copy it again."
        ) from None


def holds_bytes(dataset: h5py.Dataset) -> bool:
    """Whether each item is a string of bytes."""
    kind, item = dataset.dtype.kind, h5py.check_vlen_dtype(dataset.dtype)
    return (kind in "SV" and not dataset.dtype.names) or (item is not None and item in (bytes, np.uint8))


def starts_with_a_file(file: h5py.File) -> bool:
    """Whether most of the first datasets are each one image file."""
    first = [file[name] for name in itertools.islice(dataset_names(file), _PROBED_DATASETS)]
    has_stacks = any(dataset.ndim > 2 for dataset in first)
    small = [dataset for dataset in first if dataset.nbytes <= _MOST_PROBED_BYTES]
    return not has_stacks and 2 * sum(bool(sniff(_content(dataset))) for dataset in small) > len(first)


class DatasetFilesSource(Source):
    """A key is a dataset's path, and its groups are like folders."""

    keys_are_names = labels_are_folders = True

    def __init__(self, path: str) -> None:
        self.path, self.files = path, [path]

    def partitions(self) -> Iterator[tuple[str, ...]]:
        with refusing_damage(self.path), open_file(self.path) as file:
            names = dataset_names(file)
            while part := tuple(itertools.islice(names, _NAMES_A_PARTITION)):
                yield part

    def scan(self, partition: tuple[str, ...]) -> Iterator[Entry]:
        return (Entry(name, name.rpartition("/")[0], size=64 << 10) for name in partition)

    def read(self, partition: tuple[str, ...], entries: Sequence[Entry]) -> Iterator[Sample]:
        with open_file(self.path) as file:
            for entry in entries:
                try:
                    sample = Sample(entry.key, _content(file[entry.key]))
                except storage.StoreError:
                    raise
                except _DAMAGE as error:
                    cause = error if isinstance(error, OSError) else OSError(error)
                    sample = Sample(entry.key).rejected(damage(cause))
                yield sample if sample.data != b"" else sample.rejected("the dataset holds no image file")


def dataset_names(file: h5py.File) -> Iterator[str]:
    """Of all datasets, without opening any. h5py's own visitors pass over those behind links."""
    groups, seen = [("", file)], {file["/"].id}
    for prefix, group in groups:
        for name in (name for name in group if name not in _MATLABS_OWN):
            kind = group.get(name, getclass=True)
            if kind is h5py.Dataset:
                yield prefix + name
            elif kind is h5py.Group and (inner := group[name]).id not in seen:
                seen.add(inner.id)
                groups.append((f"{prefix}{name}/", inner))


def _content(dataset: h5py.Dataset) -> bytes:
    """Empty unless it is one string, or a row of bytes."""
    is_row = dataset.ndim == 1 and dataset.dtype == np.uint8
    if not (is_row or (dataset.shape == () and holds_bytes(dataset))) or dataset.nbytes > MAX_SAMPLE_BYTES:
        return b""
    return bytes(dataset[()]) if dataset.dtype.hasobject else dataset[...].tobytes()
