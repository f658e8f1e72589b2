"""Keras models and SavedModels, on TensorFlow."""

from __future__ import annotations

import abc
import contextlib
import importlib
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import h5py

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model, choose_output
from transforms.teachers.devices import Gpus
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles, require
from transforms.teachers.modules import imported
from transforms.teachers.teacher import Teacher

_UNKNOWN = re.compile(r"(?:Unknown [a-z ]+:|Could not locate (?:class|function)) '?([\w>]+)")


class _TensorFlowModel(Model):
    @classmethod
    def find_gpus(cls, teacher: Teacher) -> Gpus:
        tf = _import_tensorflow()
        count = len(tf.config.list_physical_devices("GPU"))
        return Gpus.cuda("TensorFlow", count, tf.test.is_built_with_cuda())

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        self._tf = tf = _import_tensorflow()
        # None of this can change in a process that has used TensorFlow already.
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(teacher.threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)  # Or it takes every GPU whole.
        self._device = "/CPU:0" if teacher.device == "cpu" else teacher.device.replace("cuda", "/GPU")
        with tf.device(self._device):
            self._function = self._load(files, teacher)

    @abc.abstractmethod
    def _load(self, files: ModelFiles, teacher: Teacher) -> Any:
        """Sets `feed` and `output`, and returns the function from a batch to that output."""

    def forward(self, batch: Any) -> Any:
        with self._tf.device(self._device):
            return self._function(self._tf.constant(batch)).numpy()


class KerasModel(_TensorFlowModel):
    def _load(self, files: ModelFiles, teacher: Teacher) -> Any:
        package, config = describe_keras_file(files.paths[0])
        # Checked here because Keras 2 ignores `safe_mode` for HDF5 files.
        if not teacher.trusted and re.search(r'"class_name":\s*"(Lambda|__lambda__)"', config):
            raise SetupError(
                f"{files.name} has a Lambda layer, whose Python code would run with your rights. "
                "If you trust the file, add --teacher_trusted."
            )
        require((package,), package.replace("_", "-"))
        keras = importlib.import_module(package)
        defined = vars(imported(files.imports)) if files.imports else {}
        custom = {name: value for name, value in defined.items() if callable(value)}
        try:
            model = keras.models.load_model(
                str(files.paths[0]), custom, compile=False, safe_mode=not teacher.trusted
            )
        except (TypeError, ValueError) as error:
            if not (unknown := _UNKNOWN.search(str(error))):
                raise
            raise SetupError(
                f"{files.name} needs {unknown[1]}, which is not part of Keras. "
                "Name the module or .py file that defines it with --teacher_import."
            ) from error
        image = _only(model.inputs, files)
        self.feed = Feed.declared(list(image.shape), self._tf.as_dtype(image.dtype).name, "NHWC")
        names = list(getattr(model, "output_names", None) or [model.layers[-1].name])
        wanted = teacher.output
        layers = [] if wanted and wanted.isdecimal() else [layer.name for layer in model.layers]
        self.output = choose_output(wanted, [*names, *(name for name in layers if name not in names)])
        inner = self.output not in names
        output = model.get_layer(self.output).output if inner else model.outputs[names.index(self.output)]
        part = keras.Model(image, output)
        # One trace serves every batch size.
        signature = [self._tf.TensorSpec([None, *image.shape[1:]], image.dtype)]
        return self._tf.function(lambda x: part(x, training=False), signature, autograph=False)


class SavedModel(_TensorFlowModel):
    def _load(self, files: ModelFiles, teacher: Teacher) -> Any:
        self._owner = self._tf.saved_model.load(str(files.paths[0]))  # A signature does not keep the weights.
        signatures = self._owner.signatures
        if "serving_default" not in signatures and len(signatures) != 1:
            raise SetupError(f"{files.name} has no serving_default signature. Export it with one.")
        signature = signatures.get("serving_default") or next(iter(signatures.values()))
        name, image = _only(list(signature.structured_input_signature[1].items()), files)
        self.feed = Feed.declared(image.shape.as_list() if image.shape else [], image.dtype.name, "NHWC")
        names = sorted(signature.structured_outputs)
        if teacher.output is None and len(names) > 1:  # They have no order, so none is the first.
            raise SetupError(f"{files.name} gives {', '.join(names)}. Choose one with --teacher_output.")
        self.output = choose_output(teacher.output, names)
        return lambda batch: signature(**{name: batch})[self.output]


def _import_tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    return tensorflow


def _only(inputs: list[Any], files: ModelFiles) -> Any:
    if len(inputs) != 1:
        raise SetupError(f"{files.name} takes {len(inputs)} inputs, not one. Wrap it in MODULE:FUNCTION.")
    return inputs[0]


def describe_keras_file(path: Path) -> tuple[str, str]:
    """The package that reads a file, and the model's layers as JSON in one spelling."""
    if not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            config = archive.read("config.json")
    else:
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise SetupError(f"{path} holds no model, at most its weights. Save it with model.save.")
            version, config = file.attrs.get("keras_version", "2."), file.attrs["model_config"]
    # Keras 3 cannot rebuild many of the older models.
    is_old = (version.decode() if isinstance(version, bytes) else version).startswith(("1.", "2."))
    return "tf_keras" if is_old else "keras", json.dumps(json.loads(config))
