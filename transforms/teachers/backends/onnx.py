"""ONNX models, on ONNX Runtime."""

from __future__ import annotations

import functools
from typing import Any

import onnxruntime

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model, choose_output
from transforms.teachers.devices import Gpus, NoGpuError, cuda_device_count
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.onnx_graph import front_model
from transforms.teachers.teacher import Teacher

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DTYPES = {"tensor(float16)": "float16", "tensor(double)": "float64", "tensor(uint8)": "uint8"}


class OnnxModel(Model):
    @classmethod
    def find_gpus(cls, teacher: Teacher) -> Gpus:
        is_cuda_build = _CUDA in onnxruntime.get_available_providers()
        return Gpus.cuda("ONNX Runtime", cuda_device_count() if is_cuda_build else 0, is_cuda_build)

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        onnxruntime.disable_telemetry_events()
        self._options = options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = teacher.threads, 1
        options.log_severity_level = 4  # Errors are raised as well.
        gpu = teacher.device.partition(":")[2]
        providers = [(_CUDA, {"device_id": int(gpu)})] if gpu else []
        if gpu and hasattr(onnxruntime, "preload_dlls"):  # From version 1.21.
            onnxruntime.preload_dlls()  # The loader does not look where pip puts CUDA's libraries.
        self._path = files.paths[0]
        self._session = onnxruntime.InferenceSession(str(self._path), options, [*providers, _CPU])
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
        self.output = choose_output(teacher.output, [output.name for output in self._session.get_outputs()])

    def forward(self, batch: Any) -> Any:
        return self._session.run([self.output], {self._input: batch})[0]

    def front(self, batch: Any) -> Any:
        return self._front.run(None, {self._input: batch})[0]

    @functools.cached_property
    def _front(self) -> onnxruntime.InferenceSession:
        folder = str(self._path.parent)
        self._options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        model = front_model(self._path, self._input, self.output)
        return onnxruntime.InferenceSession(model, self._options, [_CPU])
