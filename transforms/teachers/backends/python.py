"""Teachers that are the user's own code. They choose their own device and threads."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from transforms.teachers.backends.base import Model, off_device, pick_output
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.modules import Module, imported
from transforms.teachers.scaling import PIXELS
from transforms.teachers.teacher import Teacher

_PLAIN = Feed("NHWC").scaled(PIXELS)


class FunctionModel(Model):
    """A function of a batch, or a class whose instance is one."""

    feed = _PLAIN

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        function = _imported(files) if files.paths else teacher.model
        self._function = function() if isinstance(function, type) else function
        self._wanted = teacher.output

    def forward(self, batch: Any) -> Any:
        self.output, value = pick_output(self._function(batch), self._wanted)
        return off_device(value)


class HandlerModel(Model):
    """A model handler of Beam's `RunInference` that takes an array for each image."""

    feed = _PLAIN

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        self._handler, self._wanted = teacher.model, teacher.output
        self._handler.set_environment_vars()
        self._model = self._handler.load_model()

    def forward(self, batch: Any) -> Any:
        rows = []
        for result in self._handler.run_inference(list(batch), self._model, None):
            self.output, row = pick_output(getattr(result, "inference", result), self._wanted)
            rows.append(np.asarray(off_device(row)))
        return rows


def _imported(files: ModelFiles) -> Any:
    module, _, function = files.reference.rpartition(":")
    found = imported(Module(module, files.paths[0]))
    return functools.reduce(getattr, function.split("."), found)
