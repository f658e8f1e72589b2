"""`tf.train.Example` without TensorFlow.

Writing is done by hand: it must give the same bytes everywhere, which protobuf does not promise for maps, and
put the image last, so that a run can point at it. Reading is protobuf's.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from beam_pipelines.errors import DamageError
from beam_pipelines.format.protobuf import message_class

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = b"\x0a", b"\x12", b"\x1a"
_SCHEMA = """
Example { Features features = 1; }
Features { repeated Entry feature = 1; }
Entry { string key = 1; Feature value = 2; }
Feature { oneof Bytes bytes_list = 1; oneof Floats float_list = 2; oneof Integers int64_list = 3; }
Bytes { repeated bytes value = 1; }
Floats { repeated float value = 1; }
Integers { repeated int64 value = 1; }"""


def bytes_feature(name: str, value: bytes) -> bytes:
    return _feature_head(name, _BYTES_LIST, len(value)) + value


def bytes_features(name: str, values: Sequence[bytes]) -> Iterator[bytes]:
    """A feature for each value."""
    return map(operator.add, map(_heads(name), map(len, values)), values)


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


def int_feature(name: str, value: int) -> bytes:
    packed = _varint(value)
    return _feature_head(name, _INT64_LIST, len(packed)) + packed


def int_list_feature(name: str, values: Iterable[int]) -> bytes:
    packed = b"".join(map(_varint, values.ravel().tolist() if isinstance(values, np.ndarray) else values))
    return _feature_head(name, _INT64_LIST, len(packed)) + packed


def bytes_list_feature(name: str, values: Iterable[bytes]) -> bytes:
    body = b"".join([b"\x0a" + _varint(len(value)) + value for value in values])
    return _list_head(name, _BYTES_LIST, len(body)) + body


def float_feature(name: str, values: np.ndarray | Sequence[float]) -> bytes:
    packed = np.asarray(values, "<f4").tobytes()
    return _feature_head(name, _FLOAT_LIST, len(packed)) + packed


def example(*features: bytes | memoryview) -> bytes:
    """The Example of these features, which ends with the value of the last."""
    return b"".join((b"\x0a", _varint(sum(map(len, features))), *features))


def example_before(features: Sequence[bytes], name: str, image: bytes) -> bytes:
    """What comes before `image` in the Example that ends with it, as the feature `name`.

    The caller joins the two, so that the image is copied only once.
    """
    return examples_before([[b"".join(features)]], name, [image])[0]


def examples_before(features: Iterable[Iterable[bytes]], name: str, images: Sequence[bytes]) -> list[bytes]:
    """The same for many. Each of `features` has one for each image."""
    sizes = list(map(len, images))
    heads = list(map(b"".join, zip(*features, map(_heads(name), sizes), strict=True)))
    lengths = map(_varint, map(operator.add, map(len, heads), sizes))
    return list(map(b"".join, zip(itertools.repeat(b"\x0a"), lengths, heads)))


def with_features(payload: bytes | memoryview, *features: bytes) -> bytes:
    """An Example made by `example`, with more features."""
    end_of_size = 1
    while payload[end_of_size] > 0x7F:
        end_of_size += 1
    return example(*features, memoryview(payload)[end_of_size + 1 :])


def parse_example(payload: bytes) -> dict[str, Sequence[Any]]:
    """The values of each feature: bytes, floats or integers. Raises DamageError."""
    try:
        features = message_class(_SCHEMA, "proto3").FromString(payload).features.feature
    except DecodeError:
        raise DamageError("the record is not a tf.train.Example") from None
    return {
        entry.key: getattr(entry.value, entry.value.WhichOneof("kind") or "bytes_list").value
        for entry in features
    }


@functools.cache
def _heads(name: str) -> Callable[[int], bytes]:
    """`_feature_head` for bytes under one name. A cache is fastest with a lone integer for its key."""
    return functools.lru_cache(maxsize=1 << 14)(
        functools.partial(_feature_head.__wrapped__, name, _BYTES_LIST)
    )


@functools.lru_cache(maxsize=1 << 14)
def _feature_head(name: str, kind: bytes, size: int) -> bytes:
    """All of a feature but the `size` bytes of its one value, or of its packed numbers."""
    head = b"\x0a" + _varint(size)
    return _list_head(name, kind, len(head) + size) + head


@functools.lru_cache(maxsize=1 << 14)
def _list_head(name: str, kind: bytes, size: int) -> bytes:
    """All of a feature but the `size` bytes of its list. Each line wraps the one before in a message."""
    head = kind + _varint(size)
    key = name.encode()
    head = b"\x0a" + _varint(len(key)) + key + b"\x12" + _varint(len(head) + size) + head
    return b"\x0a" + _varint(len(head) + size) + head


@functools.lru_cache(maxsize=1 << 14)
def _varint(value: int) -> bytes:
    digits, value = bytearray(), int(value) & 0xFFFFFFFFFFFFFFFF
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*digits, value))
