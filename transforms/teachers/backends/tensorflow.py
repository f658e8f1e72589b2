"""Keras models and SavedModels, on TensorFlow."""

from __future__ import annotations

import abc
import contextlib
import functools
import importlib
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import h5py
import numpy as np

from transforms.errors import SetupError
from transforms.teachers.backends.base import Model, choose_output, off_device
from transforms.teachers.devices import Gpus
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles, require
from transforms.teachers.modules import imported
from transforms.teachers.scaling import FACE_SIZES, PIXELS
from transforms.teachers.teacher import Teacher

_UNKNOWN = re.compile(r"(?:Unknown [a-z ]+:|Could not locate (?:class|function)) '?([\w>]+)")
_TRAINED = re.compile(r"Conv|MatMul|Einsum|Norm")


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
            return np.asarray(self._function(batch))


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
        is_other_backend = keras.backend.backend() != "tensorflow"
        device = teacher.device.replace("cuda", "gpu")
        try:
            with keras.device(device) if is_other_backend else contextlib.nullcontext():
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
        self._part = part = keras.Model(image, output)
        # A model that only rearranges pixels was trained on nothing, so there is no scaling to ask for.
        kinds = {type(layer).__name__ for layer in part.layers}
        if kinds <= {"InputLayer", "Flatten", "Reshape"} and self.feed.size not in FACE_SIZES:
            self.feed = self.feed.scaled(PIXELS)
        self._eager = lambda batch: part(batch, training=False)
        if is_other_backend:
            self._eager = keras.device(device)(self._eager)
            return keras.device(device)(part.predict_on_batch)
        # One trace serves every batch size.
        signature = [self._tf.TensorSpec([None, *image.shape[1:]], image.dtype)]
        return self._tf.function(self._eager, signature, autograph=False)

    def front(self, batch: Any) -> Any:
        trained = mock.Mock(side_effect=StopIteration)
        with self._tf.device(self._device), contextlib.ExitStack() as patches:
            for layer in self._part._flatten_layers():
                is_leaf = not list(layer._flatten_layers(include_self=False))
                if is_leaf and layer.weights and type(layer).__name__ != "Normalization":
                    patches.enter_context(mock.patch.object(layer, "call", trained))
            try:
                return off_device(self._eager(batch))
            except Exception:  # Keras wraps what a layer raises.
                return off_device(trained.call_args.args[0])


class SavedModel(_TensorFlowModel):
    def _load(self, files: ModelFiles, teacher: Teacher) -> Any:
        self._owner = self._tf.saved_model.load(str(files.paths[0]))  # A signature does not keep the weights.
        signatures = self._owner.signatures
        if "serving_default" not in signatures and len(signatures) != 1:
            raise SetupError(f"{files.name} has no serving_default signature. Export it with one.")
        self._signature = signature = signatures.get("serving_default") or next(iter(signatures.values()))
        name, image = _only(list(signature.structured_input_signature[1].items()), files)
        self.feed = Feed.declared(image.shape.as_list() if image.shape else [], image.dtype.name, "NHWC")
        names = sorted(signature.structured_outputs)
        if teacher.output is None and len(names) > 1:  # They have no order, so none is the first.
            raise SetupError(f"{files.name} gives {', '.join(names)}. Choose one with --teacher_output.")
        self.output = choose_output(teacher.output, names)
        return lambda batch: signature(**{name: self._tf.constant(batch)})[self.output]

    def front(self, batch: Any) -> Any:
        with self._tf.device(self._device):
            return self._front(self._tf.constant(batch), *self._signature.captured_inputs)

    @functools.cached_property
    def _front(self) -> Any:
        # The public way to inline a graph's functions copies the weights, and fails on a random layer.
        from tensorflow.python.framework.convert_to_constants import _run_inline_graph_optimization

        graph = _run_inline_graph_optimization(self._signature, False, True)
        flat = self._tf.compat.v1.wrap_function(lambda: self._tf.import_graph_def(graph, name=""), [])
        inputs = [flat.graph.get_tensor_by_name(each.name) for each in self._signature.inputs]
        reached = inputs[:1]
        for value in reached:
            if any(_TRAINED.search(op.type) for op in value.consumers()):
                break
            known = {each.name for each in reached}
            reached += [new for op in value.consumers() for new in op.outputs if new.name not in known]
        return flat.prune(inputs, value)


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
    # HDF5 looks for its signature at several offsets, and can find that of the weights inside a zip.
    if zipfile.is_zipfile(path):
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
