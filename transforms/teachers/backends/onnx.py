"""ONNX models, on ONNX Runtime."""

from __future__ import annotations

from typing import Any

import onnxruntime

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model, choose_output
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.hardware import choose_gpu, cuda_device_count
from transforms.teachers.teacher import Teacher

_CUDA = "CUDAExecutionProvider"
_DTYPES = {"tensor(float16)": "float16", "tensor(double)": "float64", "tensor(uint8)": "uint8"}


class OnnxModel(Model):
    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = teacher.threads, 1
        options.log_severity_level = 4  # Errors are raised as well.
        count = cuda_device_count() if _CUDA in onnxruntime.get_available_providers() else 0
        gpu = choose_gpu(teacher.device, count, "ONNX Runtime")
        providers = [] if gpu is None else [(_CUDA, {"device_id": gpu})]
        path = str(files.paths[0])
        self._session = onnxruntime.InferenceSession(path, options, [*providers, "CPUExecutionProvider"])
        # Where CUDA's libraries do not load, it falls back on the CPU with no more than a warning.
        if _CUDA in self._session.get_providers():
            self.gpu = gpu
        else:
            choose_gpu(teacher.device, 0, "ONNX Runtime")
        image, *others = self._session.get_inputs()
        if others:
            raise SetupError(
                f"{files.name} needs {others[0].name} beside images. Wrap it in MODULE:FUNCTION."
            )
        self._input = image.name
        self.feed = Feed.declared(image.shape, _DTYPES.get(image.type, "float32"), "NCHW")
        self.output = choose_output(teacher.output, [output.name for output in self._session.get_outputs()])

    def forward(self, batch: Any) -> Any:
        return self._session.run([self.output], {self._input: batch})[0]
