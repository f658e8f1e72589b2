"""NumPy's own files: an `.npy` of images with labels beside it, and an `.npz` of named arrays."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import zipfile
from collections.abc import Iterator
from typing import IO

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.arrays.stored import StoredArray, StoredSource, read_npy_header, unpacker
from beam_pipelines.sources.base import NoImagesError, Source
from beam_pipelines.sources.fields import left_out
from beam_pipelines.sources.streams import open_unpacked, refusing_damage
from beam_pipelines.sources.zip_members import list_zip, seek_member, why_unreadable

_COUNTERPARTS = {
    "x": ("y", "Y"),
    "images": ("labels",),
    "image": ("label",),
    "imgs": ("labels",),
    "data": ("labels", "label", "targets"),
}
_OBJECTS = (
    "holds pickled Python objects, not numbers or text. Save it with a plain dtype, such as uint8 or str."
)


def open_npy(path: str, options: SourceOptions) -> Source:
    arrays = {"images": describe_npy(path)}
    if len(arrays["images"].shape) < 2:
        raise NoImagesError(f"{path} holds no images, only an array of shape {list(arrays['images'].shape)}.")
    if labels := next(filter(storage.exists, _label_files(path)), None):
        arrays["labels"] = describe_npy(labels)
    source = StoredSource(path, arrays, options)
    if labels:
        source.notices.append(f"Took the labels of {path} from {storage.basename(labels)}.")
    return source


def open_npz(path: str, options: SourceOptions) -> Source:
    described = describe_npz(path)
    arrays = {name: array for name, array in described.items() if not array.dtype.hasobject}
    pickled = [name for name in described if name not in arrays]
    try:
        source = StoredSource(path, arrays, options)
    except NoImagesError as error:
        raise NoImagesError(f"{pickled[0]}.npy in {path} {_OBJECTS}") if pickled else error from None
    source.unused = [*source.unused, *left_out("array of pickled Python objects", pickled)]
    return source


def describe_npz(path: str) -> dict[str, StoredArray]:
    """Every array by its name, even those of Python objects, which cannot be read."""
    arrays = {}
    with storage.open_read(path) as file, refusing_damage(path, "NPZ"):
        for info in list_zip(file):
            if reason := why_unreadable(info):
                raise UsageError(f"{path}: {reason}. Save it with numpy.savez or numpy.savez_compressed.")
            unpack = functools.partial(_open_member, path, info.filename)
            if info.compress_type == zipfile.ZIP_STORED:
                seek_member(file, info)
                array = dataclasses.replace(read_npy_header(path, file, None), checked=unpack)
            else:
                with unpack() as member:
                    array = read_npy_header(path, member, unpack)
            arrays[info.filename.removesuffix(".npy")] = array
    return arrays


def describe_npy(path: str) -> StoredArray:
    with open_unpacked(path) as stream, refusing_damage(path, "NPY"):
        array = read_npy_header(path, stream, unpacker(path))
    if array.dtype.hasobject:
        raise NoImagesError(f"{path} {_OBJECTS}")
    return array


def _label_files(path: str) -> Iterator[str]:
    """`a-labels.npy` and `a_labels.npy` for `a.npy`; `y_train.npy` for `X_train.npy`, and the like."""
    folder, name = storage.parent(path), storage.basename(path)
    stem = name.removesuffix(".gz").removesuffix(".npy")
    yield from (storage.join(folder, f"{stem}{joint}labels.npy") for joint in "-_")
    for word in re.finditer("[A-Za-z]+", stem):
        for other in _COUNTERPARTS.get(word[0].lower(), ()):
            yield storage.join(folder, name[: word.start()] + other + name[word.end() :])


@contextlib.contextmanager
def _open_member(path: str, name: str) -> Iterator[IO[bytes]]:
    with storage.open_read(path) as file, zipfile.ZipFile(file) as archive, archive.open(name) as member:
        yield member
