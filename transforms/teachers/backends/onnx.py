"""ONNX models, on ONNX Runtime."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model, choose_output
from transforms.teachers.devices import Gpus, NoGpuError, cuda_device_count
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.teacher import Teacher

_CUDA = "CUDAExecutionProvider"
_DTYPES = {"tensor(float16)": "float16", "tensor(double)": "float64", "tensor(uint8)": "uint8"}
# Field numbers in ONNX's ModelProto, GraphProto and NodeProto.
_GRAPH, _NODE, _INPUT, _OUTPUT, _OP_TYPE = 7, 1, 1, 2, 4


class OnnxModel(Model):
    @classmethod
    def find_gpus(cls, teacher: Teacher) -> Gpus:
        is_cuda_build = _CUDA in onnxruntime.get_available_providers()
        return Gpus.cuda("ONNX Runtime", cuda_device_count() if is_cuda_build else 0, is_cuda_build)

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = teacher.threads, 1
        options.log_severity_level = 4  # Errors are raised as well.
        gpu = teacher.device.partition(":")[2]
        providers = [(_CUDA, {"device_id": int(gpu)})] if gpu else []
        if gpu and hasattr(onnxruntime, "preload_dlls"):  # From version 1.21.
            onnxruntime.preload_dlls()  # The loader does not look where pip puts CUDA's libraries.
        path = str(files.paths[0])
        self._session = onnxruntime.InferenceSession(path, options, [*providers, "CPUExecutionProvider"])
        # Where CUDA's libraries do not load, it falls back on the CPU with no more than a warning.
        if gpu and _CUDA not in self._session.get_providers():
            raise NoGpuError(
                "ONNX Runtime cannot start CUDA. Check the driver, and run: "
                'pip install "onnxruntime-gpu[cuda,cudnn]"'
            )
        self._session.disable_fallback()  # Or it does the same when a batch fails.
        image, *others = self._session.get_inputs()
        if others:
            raise SetupError(
                f"{files.name} needs {others[0].name} beside images. Wrap it in MODULE:FUNCTION."
            )
        self._input = image.name
        self.feed = Feed.declared(image.shape, _DTYPES.get(image.type, "float32"), "NCHW")
        if files.paths[0].suffix != ".ort" and _scales_its_input(files.paths[0], image.name):
            self.feed = dataclasses.replace(self.feed, mean=(0.0,), scale=(1.0,))
        self.output = choose_output(teacher.output, [output.name for output in self._session.get_outputs()])

    def forward(self, batch: Any) -> Any:
        return self._session.run([self.output], {self._input: batch})[0]


def _scales_its_input(path: Path, image: str) -> bool:
    """Whether the first 8 nodes subtract from the image and multiply it, as in face models from MXNet.

    InsightFace takes any such nodes for the sign. These must come before anything else changes the pixels.
    """
    value, applied = image.encode(), set()
    graphs = _fields(np.memmap(path, mode="r").data, _GRAPH)
    for node in itertools.islice((node for graph in graphs for node in _fields(graph, _NODE)), 8):
        if value in map(bytes, _fields(node, _INPUT)):
            op_type = bytes(next(_fields(node, _OP_TYPE)))
            if op_type not in (b"Sub", b"Mul", b"Identity", b"Cast", b"Transpose"):
                break
            applied.add(op_type)
            value = bytes(next(_fields(node, _OUTPUT)))
    return applied >= {b"Sub", b"Mul"}


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    """Strings or messages in a protobuf message. A parser would copy the weights, which lie among them."""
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
        if wire_type == 0:
            varint()
            continue
        size = varint() if wire_type == 2 else 8 if wire_type == 1 else 4
        at += size
        if field == number:
            yield message[at - size : at]
