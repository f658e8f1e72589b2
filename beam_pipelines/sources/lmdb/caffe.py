"""Caffe's Datum message: an image, raw or encoded, and its label."""

from __future__ import annotations

import contextlib
import math

import numpy as np
from google.protobuf.message import DecodeError

from beam_pipelines.errors import DamageError
from beam_pipelines.format.protobuf import message_class
from beam_pipelines.sources.lmdb.conventions import Convention

_DATUM = """
Datum {
    int32 channels = 1; int32 height = 2; int32 width = 3; bytes data = 4; int32 label = 5; bool encoded = 7;
}"""
_TO_RGB: dict[int, slice | list[int]] = {1: slice(None), 3: slice(None, None, -1), 4: [2, 1, 0, 3]}
"""A raw Datum's planes are blue, green and red."""


class CaffeDatums(Convention):
    has_labels = True

    def parse(self, value: bytes) -> tuple[bytes | np.ndarray, int]:
        with contextlib.suppress(DecodeError):
            datum = message_class(_DATUM).FromString(value)
            data, shape = datum.data, (datum.channels, datum.height, datum.width)
            if datum.encoded and data:
                return data, datum.label
            if datum.channels in _TO_RGB and min(shape) > 0 and len(data) == math.prod(shape):
                planes = np.frombuffer(data, np.uint8).reshape(shape)[_TO_RGB[datum.channels]]
                return planes.transpose(1, 2, 0), datum.label
        raise DamageError("the value is not a Caffe Datum with an 8-bit image")
