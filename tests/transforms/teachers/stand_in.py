"""A framework whose GPUs are the CPU. Its model is a JSON file that says how it behaves."""

import json
import os
import time
from pathlib import Path

import numpy as np

from transforms.teachers.backends.base import Model
from transforms.teachers.devices import Gpus, NoGpuError
from transforms.teachers.feed import Feed
from transforms.teachers.teacher import Kind

KIND = Kind(f"{__name__}:StandIn")


class StandIn(Model):
    """Gives an image's first value, the model's process, and when the batch began and ended."""

    feed, output = Feed("NHWC", mean=(0.0,), scale=(1.0,)), "trace"

    @classmethod
    def find_gpus(cls, teacher):
        settings = json.loads(Path(teacher.model).read_text())
        return Gpus.cuda("Stand-in", settings["gpus"], settings.get("cuda_build", True))

    def __init__(self, files, teacher):
        if teacher.device != "cpu" and json.loads(files.paths[0].read_text()).get("no_libraries"):
            raise NoGpuError("CUDA does not start.")
        with files.paths[0].with_name("loads").open("a") as log:
            print(teacher.device, os.getpid(), file=log)
        self._path, self._loaded_at = files.paths[0], time.monotonic()
        self._settings = json.loads(self._path.read_text())
        assert teacher.device == "cpu" or os.environ["NVIDIA_TF32_OVERRIDE"] == "0"

    def forward(self, batch):
        if (batch == 254).all():
            raise MemoryError
        if (batch == 255).all():
            os._exit(1)
        began = time.monotonic() - self._loaded_at
        time.sleep(0.01)
        if self._settings.get("steady"):
            return batch.mean(axis=(1, 2))
        if self._settings.get("meet"):  # No batch ends before every GPU is at work on one.
            self._path.with_name(f"busy-{os.getpid()}").touch()
            while len(list(self._path.parent.glob("busy-*"))) < self._settings["gpus"]:
                assert time.monotonic() - self._loaded_at < began + 120
                time.sleep(0.01)
        ended = time.monotonic() - self._loaded_at
        return np.array([[image.flat[0], os.getpid(), began, ended] for image in batch])
