"""MXNet checkpoints, with InsightFace's conventions."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model, choose_output
from transforms.teachers.devices import Gpus
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.scaling import FACE_SIZES, PIXELS
from transforms.teachers.teacher import Teacher


class MxnetModel(Model):
    @classmethod
    def find_gpus(cls, teacher: Teacher) -> Gpus:
        mx = _import_mxnet(teacher)
        return Gpus.cuda("MXNet", mx.context.num_gpus(), mx.runtime.Features().is_enabled("CUDA"))

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        self._mx = mx = _import_mxnet(teacher)
        self._context = mx.cpu() if teacher.device == "cpu" else mx.gpu(int(teacher.device.partition(":")[2]))
        # InsightFace gives its MXNet models 0 to 255, whatever they start with.
        self.feed = Feed("NCHW", (112, 112)).scaled(PIXELS if teacher.size in (None, *FACE_SIZES) else None)
        symbol = mx.sym.load(str(files.paths[0]))
        inner = symbol.get_internals()
        layers = [name for name in inner.list_outputs() if name.endswith("_output")]
        wanted = teacher.output or ("fc1_output" if "fc1_output" in layers else None)
        wanted = f"{wanted}_output" if f"{wanted}_output" in layers else wanted
        self.output = choose_output(wanted, list(dict.fromkeys([*symbol.list_outputs(), *layers])))
        self._symbol = inner[self.output]
        self._weights = {
            name.split(":", 1)[-1]: value.as_in_context(self._context)
            for name, value in mx.nd.load(str(files.paths[1])).items()
        }
        # A loss layer wants labels, and ignores them when it only predicts.
        missing = set(self._symbol.list_inputs()) - set(self._weights) - {"data"}
        if lacking := sorted(name for name in missing if not name.endswith("label")):
            raise SetupError(f"{files.paths[1]} has no {lacking[0]}, which {self.output} needs.")
        self._shape: tuple[int, ...] = ()

    def forward(self, batch: Any) -> Any:
        if batch.shape != self._shape:
            self._executor, self._shape = self._bind(self._symbol, batch.shape), batch.shape
        return self._executor.forward(is_train=False, data=batch)[0].asnumpy()

    def front(self, batch: Any) -> Any:
        layers = (layer for layer in self._symbol.get_internals() if layer.get_children() is not None)
        first = next(layer for layer in layers if not self._weights.keys().isdisjoint(layer.list_inputs()))
        executor = self._bind(first.get_children()[0], batch.shape)
        return executor.forward(is_train=False, data=batch)[0].asnumpy()

    def _bind(self, symbol: Any, shape: tuple[int, ...]) -> Any:
        weights = self._weights
        shapes = zip(symbol.list_arguments(), symbol.infer_shape(data=shape)[0], strict=True)
        inputs = {
            name: self._mx.nd.zeros(size, self._context) for name, size in shapes if name not in weights
        }
        return symbol.bind(self._context, weights | inputs, grad_req="null", aux_states=weights)


def _import_mxnet(teacher: Teacher) -> Any:
    os.environ["OMP_NUM_THREADS"] = str(teacher.threads)  # Read once, on import.
    vars(np).setdefault("bool", bool)  # MXNet's last release uses this alias, which NumPy 1.24 removed.
    import mxnet.runtime

    return mxnet
