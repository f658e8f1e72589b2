"""Folder2LMDB: each value is (image, label), as a pickle or in msgpack."""

from __future__ import annotations

import pickle
from typing import Any

import msgpack
import numpy as np

from beam_pipelines.errors import DamageError
from beam_pipelines.meaning.classes import as_stored_label
from beam_pipelines.sources import safe_pickle
from beam_pipelines.sources.lmdb.conventions import Convention

_MSGPACK_PAIR = b"\x92"


class Folder2Lmdb(Convention):
    has_labels = True

    def is_sample(self, key: bytes) -> bool:
        return key not in (b"__keys__", b"__len__")

    def parse(self, value: bytes) -> tuple[bytes | np.ndarray, int | str]:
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
        if (label := as_stored_label(label)) is None:
            raise DamageError("the label is neither a whole number nor a name")
        return _image(image), label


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
