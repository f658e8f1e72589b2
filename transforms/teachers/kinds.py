"""The kinds of model, and what each needs installed. A new kind is a module of `backends` and a row here."""

from __future__ import annotations

import importlib.util
from typing import NamedTuple

from transforms.errors import SetupError


class Kind(NamedTuple):
    """`backend` is a class in `backends`. It imports `modules`, which `pip install` of `packages` brings."""

    backend: str
    modules: tuple[str, ...] = ()
    packages: str = ""


KINDS = {
    "onnx": Kind("onnx.OnnxModel", ("onnxruntime",), "onnxruntime"),
    "keras": Kind("tensorflow.KerasModel", ("tensorflow",), "tensorflow"),
    "savedmodel": Kind("tensorflow.SavedModel", ("tensorflow",), "tensorflow"),
    "torchscript": Kind("torch.ScriptModel", ("torch",), "torch"),
    "exported": Kind("torch.ExportedModel", ("torch",), "torch"),
    "timm": Kind("torch.TimmModel", ("timm", "torch", "huggingface_hub"), "timm"),
    "mxnet": Kind("mxnet.MxnetModel", ("mxnet",), 'mxnet==1.9.1 "numpy<2"'),
    "function": Kind("python.FunctionModel"),
    "handler": Kind("python.HandlerModel"),
}


def require(modules: tuple[str, ...], packages: str) -> None:
    """Raises SetupError unless all of `modules` are installed. Imports none of them."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            where = ", in an environment without TensorFlow" if module == "mxnet" else ""
            raise SetupError(f"This teacher needs {module}. Run{where}: pip install {packages}")
