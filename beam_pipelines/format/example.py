"""`tf.train.Example` without TensorFlow.

Writing is done by hand: it must give the same bytes everywhere, which protobuf does not promise for maps, and
put the image last, so that a run can point at it. Reading is protobuf's.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from beam_pipelines.errors import DamageError

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = b"\x0a", b"\x12", b"\x1a"


def bytes_feature(name: str, value: bytes) -> bytes:
    return _feature_head(name, _BYTES_LIST, len(value)) + value


def text_feature(name: str, value: str) -> bytes:
    return bytes_feature(name, utf8(value))


def utf8(text: str) -> bytes:
    """A file name that is not valid UTF-8 keeps its own bytes. Half of a surrogate pair is spelled out."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace")


def empty_feature(name: str) -> bytes:
    """A list of no type, which TensorFlow reads as an empty one of any."""
    key = name.encode()
    entry = b"\x0a" + _varint(len(key)) + key + b"\x12\x00"
    return b"\x0a" + _varint(len(entry)) + entry


@functools.lru_cache(maxsize=1 << 14)
def int_feature(name: str, *values: int) -> bytes:
    return int_list_feature(name, values)


def int_list_feature(name: str, values: Iterable[int]) -> bytes:
    packed = b"".join(_varint(int(value) & 0xFFFFFFFFFFFFFFFF) for value in values)
    return _feature_head(name, _INT64_LIST, len(packed)) + packed


def bytes_list_feature(name: str, values: Iterable[bytes]) -> bytes:
    body = b"".join(b"\x0a" + _varint(len(value)) + value for value in values)
    return _list_head(name, _BYTES_LIST, len(body)) + body


def float_feature(name: str, values: np.ndarray | Sequence[float]) -> bytes:
    packed = np.asarray(values, "<f4").tobytes()
    return _feature_head(name, _FLOAT_LIST, len(packed)) + packed


def example(*features: bytes) -> bytes:
    """The Example of these features, which ends with the value of the last."""
    return b"".join((b"\x0a", _varint(sum(map(len, features))), *features))


def with_features(payload: bytes, *features: bytes) -> bytes:
    """An Example made by `example`, with more features."""
    body = next(index for index in range(1, len(payload)) if payload[index] < 0x80) + 1
    return example(*features, payload[body:])


def parse_example(payload: bytes) -> dict[str, Sequence[Any]]:
    """The values of each feature: bytes, floats or integers. Raises DamageError."""
    message, error_type = _message_class()
    try:
        features = message.FromString(payload).features.feature
    except error_type:
        raise DamageError("the record is not a tf.train.Example") from None
    return {
        entry.key: getattr(entry.value, entry.value.WhichOneof("kind") or "bytes_list").value
        for entry in features
    }


@functools.lru_cache(maxsize=1 << 14)
def _feature_head(name: str, kind: bytes, size: int) -> bytes:
    """All of a feature but the `size` bytes of its one value, or of its packed numbers."""
    head = b"\x0a" + _varint(size)
    return _list_head(name, kind, len(head) + size) + head


def _list_head(name: str, kind: bytes, size: int) -> bytes:
    """All of a feature but the `size` bytes of its list. Each line wraps the one before in a message."""
    head = kind + _varint(size)
    key = name.encode()
    head = b"\x0a" + _varint(len(key)) + key + b"\x12" + _varint(len(head) + size) + head
    return b"\x0a" + _varint(len(head) + size) + head


@functools.lru_cache(maxsize=1 << 14)
def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*digits, value))


@functools.cache
def _message_class() -> tuple[Any, type[Exception]]:
    """Example's schema, in a pool of its own so that it cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    lists = {"bytes_list": field.TYPE_BYTES, "float_list": field.TYPE_FLOAT, "int64_list": field.TYPE_INT64}
    feature = schema.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, (name, kind) in enumerate(lists.items(), start=1):
        values = schema.message_type.add(name=name.title())
        values.field.add(name="value", number=1, type=kind, label=field.LABEL_REPEATED)
        feature.field.add(name=name, number=number, type_name=values.name, oneof_index=0)
    entry = schema.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Feature")
    features = schema.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name="Entry", label=field.LABEL_REPEATED)
    schema.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example")), message.DecodeError
