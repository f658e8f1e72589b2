"""Folder2LMDB: each value is (image, label), as a pickle or in msgpack."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import numpy as np

from beam_pipelines.errors import DamageError
from beam_pipelines.format.text import stored_text
from beam_pipelines.meaning.classes import as_class
from beam_pipelines.sources import safe_pickle
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.lmdb.conventions import Convention
from beam_pipelines.sources.lmdb.database import Database
from beam_pipelines.sources.spans import read_entries
from transforms.headers import sniff
from transforms.sample import Origin, Sample

_MSGPACK_PAIR = b"\x92"


class Folder2Lmdb(Convention):
    def is_sample(self, key: bytes) -> bool:
        return key not in (b"__keys__", b"__len__")

    def fits(self, value: bytes) -> bool:
        try:
            image, _ = _parse(value)
        except DamageError:
            return False
        return not isinstance(image, bytes) or sniff(image) is not None

    def misfit(self, value: bytes) -> str:
        try:
            _parse(value)
        except DamageError as error:
            return f"its Folder2LMDB values cannot be read: {error}"
        return "its Folder2LMDB values hold no images"

    def scan(self, database: Database, entries: Sequence[Entry]) -> Iterator[Entry]:
        for entry, value in read_entries(database.path, entries):
            try:
                yield entry._replace(label=_parse(value)[1])
            except DamageError as error:
                yield entry._replace(fault=str(error))

    def read(self, database: Database, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry, value in read_entries(database.path, entries):
            try:
                image, _ = _parse(value)
            except DamageError as error:
                yield Sample(entry.key).rejected(str(error))
                continue
            if not isinstance(image, bytes):
                yield Sample.from_pixels(entry.key, image)
            elif (at := value.find(image)) >= 0:
                yield Sample(entry.key, image, origin=Origin(database.path, entry.offset + at, image))
            else:
                yield Sample(entry.key, image)


def _parse(value: bytes) -> tuple[bytes | np.ndarray, int | str]:
    """An image file or pixels, and the class. Raises DamageError."""
    if not value.startswith((_MSGPACK_PAIR, pickle.PROTO, pickle.MARK)):
        raise DamageError("the value is neither a pickle nor msgpack (pyarrow's format is not read)")
    try:
        is_msgpack = value.startswith(_MSGPACK_PAIR)
        content = msgpack.unpackb(value, raw=True) if is_msgpack else safe_pickle.loads(value)
    except ValueError as error:
        raise DamageError(str(error) or "the value is damaged") from None
    if not isinstance(content, list | tuple) or len(content) != 2:
        raise DamageError("the value is not a pair of image and label")
    image, label = map(_unbatched, content)
    return _image(image), _label(label)


def _unbatched(value: Any) -> Any:
    """The writer stores what a DataLoader gives it: batches of one."""
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.item()
    is_batch = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 4)
    return value[0] if is_batch and len(value) == 1 else value


def _image(value: Any) -> bytes | np.ndarray:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8:
        if value.ndim == 1 or value.shape[1:] == (1,):
            return value.tobytes()
        if value.ndim == 2 or value.shape[2:] in ((1,), (3,), (4,)):
            return value
    raise DamageError("the image is neither a file nor 8-bit pixels, height x width x channels")


def _label(value: Any) -> int | str:
    if isinstance(value, str | bytes):
        return stored_text(value)
    number = value.item() if isinstance(value, np.generic) else value
    label = as_class(number) if isinstance(number, int | float) else None
    if label is None:
        raise DamageError("the label is neither a whole number nor a name")
    return label
