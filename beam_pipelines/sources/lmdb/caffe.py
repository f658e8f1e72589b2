"""Caffe's Datum message: an image, raw or encoded, and its label."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

_TO_RGB = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}


def parse(value: bytes) -> Any | None:
    """The Datum in `value`, if it is one and holds an image in bytes."""
    try:
        datum = _datum_class().FromString(value)
    except message.DecodeError:
        return None
    shape = datum.channels, datum.height, datum.width
    if datum.encoded:
        return datum if datum.data else None
    fits = datum.channels in _TO_RGB and min(shape) > 0 and len(datum.data) == shape[0] * shape[1] * shape[2]
    return datum if fits else None


def pixels(datum: Any) -> np.ndarray:
    """A raw Datum's planes, which are blue, green and red, as height x width x RGB."""
    planes = np.frombuffer(datum.data, np.uint8).reshape(datum.channels, datum.height, datum.width)
    return np.stack([planes[plane] for plane in _TO_RGB[datum.channels]], axis=-1)


@functools.cache
def _datum_class() -> Any:
    """Built here, in a pool of its own: generated code is tied to a protobuf version, and may clash."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="datum.proto")
    datum = file.message_type.add(name="Datum")
    for name, number, type in (
        ("channels", 1, field.TYPE_INT32),
        ("height", 2, field.TYPE_INT32),
        ("width", 3, field.TYPE_INT32),
        ("data", 4, field.TYPE_BYTES),
        ("label", 5, field.TYPE_INT32),
        ("encoded", 7, field.TYPE_BOOL),
    ):
        datum.field.add(name=name, number=number, type=type, label=field.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Datum"))
