"""A pickle of arrays: a pair of images and labels, as GAN repositories keep SVHN, or a dictionary."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import stored_text
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources import safe_pickle
from beam_pipelines.sources.arrays.axes import ArrayInfo
from beam_pipelines.sources.arrays.source import ArraySource
from beam_pipelines.sources.base import NoImagesError, Source
from beam_pipelines.sources.streams import check_expansion, open_unpacked, read_exactly, refusing_damage

_MOST_BYTES = 2 << 30


class Blob(NamedTuple):
    """Bytes that are of use only whole: a file, or a member of a tar file."""

    path: str
    member: str = ""
    offset: int = 0
    size: int | None = None

    def __str__(self) -> str:
        return storage.join(self.path, self.member) if self.member else self.path

    def read(self) -> bytes:
        stored = storage.stat(self.path).size
        with open_unpacked(self.path) as stream, refusing_damage(self.path, "a compressed file"):
            self._check(stored if self.size is None else self.size)
            if self.size is not None:
                stream.seek(self.offset)
                return read_exactly(stream, self.size)
            blocks: list[bytes] = []
            while block := stream.read(1 << 24):
                check_expansion(self.path, stored, len(blocks) << 24)
                self._check(len(blocks) << 24)
                blocks.append(block)
            return b"".join(blocks)

    def _check(self, size: int) -> None:
        if size > _MOST_BYTES:
            raise UsageError(f"{self} is over 2 GiB and can only be loaded whole. Save its arrays as NPY.")


Parser = Callable[[Blob], dict[str, np.ndarray]]


class LoadedSource(ArraySource):
    """Arrays that cannot be streamed. A process holds those of one file at a time."""

    def __init__(self, blob: Blob, parse: Parser, options: SourceOptions) -> None:
        self.blob, self.parse = blob, parse
        self.files = [blob.path]
        with self.open() as arrays:
            super().__init__(
                str(blob), [ArrayInfo.of(name, array) for name, array in arrays.items()], options
            )

    @contextlib.contextmanager
    def open(self) -> Iterator[Mapping[str, Any]]:
        yield load_arrays(self.blob, self.parse)


def open_pickle(path: str, options: SourceOptions) -> Source:
    return LoadedSource(Blob(path), unpickle_arrays, options)


def load_arrays(blob: Blob, parse: Parser) -> dict[str, np.ndarray]:
    """`parse(blob)`, remembered until another is asked for or the file changes."""
    return _parsed(blob, parse, storage.stat(blob.path))


def unpickle_arrays(blob: Blob) -> dict[str, np.ndarray]:
    """The arrays in a pickle by name. Lists of numbers, text or equal arrays count too."""
    try:
        value = safe_pickle.loads(blob.read())
    except safe_pickle.RefusedError as error:
        raise NoImagesError(f"{blob}: {error}. Save plain arrays instead.") from None
    except safe_pickle.PickleError as error:
        raise UsageError(f"{blob}: {error}. Check --input, or copy it again.") from None
    if not isinstance(value, dict):
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        value = dict(zip(("images", "labels"), value, strict=True)) if is_pair else {"images": value}
    named = (
        (stored_text(name), _as_array(item)) for name, item in value.items() if isinstance(name, str | bytes)
    )
    return {name: array for name, array in named if array is not None}


def _as_array(value: Any) -> np.ndarray | None:
    if isinstance(value, list | tuple):
        # Never nested lists, which a few bytes of a pickle can make astronomically large.
        if all(np.isscalar(item) for item in value):
            value = np.array(value)
        elif all(isinstance(item, np.ndarray) and item.shape == value[0].shape for item in value):
            value = np.stack(value) if len(value) * value[0].nbytes <= _MOST_BYTES else None
    return value if isinstance(value, np.ndarray) and not value.dtype.hasobject else None


@functools.lru_cache(maxsize=1)
def _parsed(blob: Blob, parse: Parser, _state: storage.Stat) -> dict[str, np.ndarray]:
    return parse(blob)
