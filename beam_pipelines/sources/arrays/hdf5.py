"""An HDF5 file of image arrays, with labels inside it or in a `.npy` beside it."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import stored_text
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.axes import MATLAB_73, ArrayInfo
from beam_pipelines.sources.arrays.hdf5_files import (
    DatasetFilesSource,
    dataset_names,
    holds_bytes,
    open_file,
    refusing_damage,
    starts_with_a_file,
)
from beam_pipelines.sources.arrays.source import ArraySource, file_in
from beam_pipelines.sources.base import NoImagesError, Source
from transforms.headers import sniff

_MOST_DATASETS = 5000
_PROBED_BYTES = 16 << 20
_CLASS_NAMES = ("class_names", "label_names", "classes", "list_classes")


def open_hdf5(path: str, options: SourceOptions) -> Source:
    with refusing_damage(path), open_file(path) as file:
        has_files = not options.image_dataset and starts_with_a_file(file)
    return DatasetFilesSource(path) if has_files else Hdf5Source(path, options)


class Hdf5Source(ArraySource):
    def __init__(self, path: str, options: SourceOptions) -> None:
        self.path = path
        stem = os.path.splitext(path)[0]
        self.siblings = [
            name for name in (f"{stem}-labels.npy", f"{stem}_labels.npy") if storage.exists(name)
        ]
        self.files = [path, *self.siblings]
        with refusing_damage(path), open_file(path) as file:
            arrays = _describe_all(path, file)
            names = next((array for array in arrays if array.name in _CLASS_NAMES and array.is_text), None)
            if names and len(names.shape) == 1 and names.name != options.label_dataset:
                self.column_classes = {"": list(map(stored_text, file[names.name][:]))}
                arrays.remove(names)
        for sibling in self.siblings:
            arrays.append(ArrayInfo.of(_alias(sibling), _load_npy(sibling)))
        super().__init__(path, arrays, options)
        self._check_filters()
        self.files = list(dict.fromkeys([*self.files, *self._other_files()]))

    @contextlib.contextmanager
    def open(self) -> Iterator[Mapping[str, Any]]:
        with open_file(self.path) as file:
            yield ChainMap({_alias(sibling): _load_npy(sibling) for sibling in self.siblings}, file)

    def _other_files(self) -> Iterator[str]:
        """Those that hold the arrays' numbers: behind links, as external storage, or as virtual sources."""
        names = [array.name for stack in self.stacks for array in stack.arrays]
        is_local = storage.is_local(self.path)
        with open_file(self.path) as file:
            for array in (file[name] for name in names if name in file):
                home = array.file.filename if is_local else self.path
                yield storage.absolute(home)
                external = (os.path.abspath(part) for part, *_ in array.external or ())
                yield from filter(os.path.exists, external)
                parts = {part.file_name for part in array.virtual_sources()} if array.is_virtual else set()
                for part in sorted(parts - {"."}):
                    found = _virtual_source(part, home) if is_local else None
                    if found is None:  # HDF5 would give zeros, and no error.
                        raise UsageError(
                            f"{self.path}: {array.name[1:]} is a virtual dataset that needs {part}. "
                            "Put both files in one local folder, or give the file that holds the data."
                        )
                    yield found

    def _check_filters(self) -> None:
        """Without its decompressor, every chunk would look damaged."""
        with open_file(self.path) as file:
            for stack in self.stacks:
                settings = file[stack.images.name].id.get_create_plist()
                for number, *_ in map(settings.get_filter, range(settings.get_nfilters())):
                    if not h5py.h5z.filter_avail(number):
                        raise UsageError(
                            f"{self.path}: {stack.images.name} needs HDF5 filter {number}. "
                            "Set HDF5_PLUGIN_PATH to the folder of its plugin, or repack the file with gzip."
                        )


def _describe_all(path: str, file: h5py.File) -> list[ArrayInfo]:
    writer = MATLAB_73 if storage.read_range(path, 0, 10) == b"MATLAB 7.3" else ""
    if len(names := list(itertools.islice(dataset_names(file), _MOST_DATASETS + 1))) > _MOST_DATASETS:
        raise NoImagesError(
            f"{path} has over {_MOST_DATASETS} datasets. Stack its images in one array a split."
        )
    return [_describe(name, file[name], writer) for name in names]


def _describe(name: str, item: h5py.Dataset, writer: str) -> ArrayInfo:
    is_text = h5py.check_string_dtype(item.dtype) is not None
    info = ArrayInfo(name, item.shape or (), item.dtype, item.chunks, is_text, writer=writer)
    if writer and item.attrs.get("MATLAB_class") == b"char":
        return info._replace(dtype=np.dtype(object))
    if len(info.shape) == 1 and info.shape[0] and holds_bytes(item):
        items = item[: 1 + min(_PROBED_BYTES // item.dtype.itemsize, 3)]
        if any(sniff(file_in(items, row)) for row in range(len(items))):
            # A chunk of items of varying length holds only pointers to them.
            chunks = None if item.dtype.hasobject else item.chunks
            return info._replace(is_text=False, is_encoded=True, chunks=chunks)
    return info


def _virtual_source(part: str, referrer: str) -> str | None:
    """Where HDF5 finds a virtual dataset's file. Its patterns and search path get the benefit of doubt."""
    if "%" in part or os.environ.get("HDF5_VDS_PREFIX"):
        return referrer
    name = os.path.basename(part) if os.path.isabs(part) else part
    home, real_home = os.path.dirname(referrer), os.path.dirname(os.path.realpath(referrer))
    places = (os.path.join(home, part), os.path.join(home, name), name, os.path.join(real_home, name))
    return next((os.path.abspath(place) for place in places if os.path.exists(place)), None)


def _alias(sibling: str) -> str:
    """`*-labels.npy`: the stem is left out, because its words are no hints about the array."""
    return f"*{sibling[-len('-labels.npy') :]}"


def _load_npy(path: str) -> np.ndarray:
    try:
        return storage.load_array(path)
    except storage.StoreError:
        raise
    except (ValueError, EOFError):
        raise UsageError(f"{path} is not a whole NPY array of numbers or text. Write it again.") from None
