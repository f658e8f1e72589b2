"""Reading an ONNX file in place. The `onnx` package would copy the weights, which lie among the nodes."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# Field numbers in onnx.proto.
_IR_VERSION, _GRAPH, _OPSETS, _FUNCTIONS = 1, 7, 8, 25  # ModelProto
_NODE, _GRAPH_NAME, _INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 2, 5, 11, 12  # GraphProto
_INPUT, _OUTPUT, _OP_TYPE = 1, 2, 4  # NodeProto
_TENSOR_NAME, _EXTERNAL_DATA = 8, 13  # TensorProto
_NAME, _VALUE = 1, 2  # ValueInfoProto and StringStringEntryProto
_TRAINED = re.compile(rb"Conv|Gemm|MatMul|Einsum|Norm|Quantize")


def weight_files(path: Path) -> list[Path]:
    """The files that a graph names for its weights. None if it is damaged, which loading it will report."""
    with contextlib.suppress(ValueError, IndexError, StopIteration):
        names = {
            os.fsdecode(_text(entry, _VALUE))
            for tensor in _fields(next(_fields(_mapped(path), _GRAPH)), _INITIALIZER)
            for entry in _fields(tensor, _EXTERNAL_DATA)
            if _text(entry, _NAME) == b"location"
        }
        return [path.parent / name for name in sorted(names)]
    return []


def front_model(path: Path, image: str, output: str) -> bytes:
    """A model of the nodes between the image and the first trained one, or else the `output`."""
    model = _mapped(path)
    graph = next(_fields(model, _GRAPH))
    nodes, reached, end = [], {image.encode()}, output.encode()
    for node in _fields(graph, _NODE):
        inputs, outputs = ([bytes(name) for name in _fields(node, field)] for field in (_INPUT, _OUTPUT))
        if taken := [name for name in inputs if name in reached]:
            if _TRAINED.search(_text(node, _OP_TYPE)):
                end = taken[0]
                break
            reached.update(outputs)
        nodes.append((node, inputs, outputs))
    needed, parts = {end}, []
    for node, inputs, outputs in reversed(nodes):
        if needed.intersection(outputs):
            needed.update(inputs)
            parts.append(_field(_NODE, node))
    parts.reverse()
    for field, name in ((_INITIALIZER, _TENSOR_NAME), (_GRAPH_INPUT, _NAME)):
        parts += (_field(field, each) for each in _fields(graph, field) if _text(each, name) in needed)
    parts += _field(_GRAPH_NAME, b"front"), _field(_GRAPH_OUTPUT, _field(_NAME, end))
    version = _varint(_IR_VERSION << 3) + bytes(next(_fields(model, _IR_VERSION)))
    shared = (_field(field, each) for field in (_OPSETS, _FUNCTIONS) for each in _fields(model, field))
    return b"".join([version, *shared, _field(_GRAPH, b"".join(parts))])


def _mapped(path: Path) -> memoryview:
    return np.memmap(path, mode="r").data


def _text(message: memoryview, number: int) -> bytes:
    return bytes(next(_fields(message, number), b""))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _field(number: int, content: bytes | memoryview) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + bytes(content)


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    """The bytes of each field with that number in a protobuf message."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while message[at] & 0x80:
            value, shift, at = value | (message[at] & 0x7F) << shift, shift + 7, at + 1
        at += 1
        return value | message[at - 1] << shift

    while at < len(message):
        field, wire_type = divmod(varint(), 8)
        start = at
        if wire_type == 0:
            varint()
        else:
            size = varint() if wire_type == 2 else 8 if wire_type == 1 else 4
            start, at = at, at + size
        if field == number:
            yield message[start:at]
