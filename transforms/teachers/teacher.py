"""A teacher: which model, what it is given, and what is done with its output."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import uuid
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from transforms.checks import check_integer, check_name
from transforms.errors import SetupError


class Kind(NamedTuple):
    """`backend` names a class. It imports `modules`, which `pip install` of `packages` brings."""

    backend: str
    modules: tuple[str, ...] = ()
    packages: str = ""


_LONGEST_SIDE = 8192
_BACKENDS = "transforms.teachers.backends"
KINDS = {
    "onnx": Kind(f"{_BACKENDS}.onnx:OnnxModel", ("onnxruntime",), "onnxruntime"),
    "keras": Kind(f"{_BACKENDS}.tensorflow:KerasModel", ("tensorflow",), "tensorflow"),
    "savedmodel": Kind(f"{_BACKENDS}.tensorflow:SavedModel", ("tensorflow",), "tensorflow"),
    "torchscript": Kind(f"{_BACKENDS}.torch:ScriptModel", ("torch",), "torch"),
    "exported": Kind(f"{_BACKENDS}.torch:ExportedModel", ("torch",), "torch"),
    "timm": Kind(f"{_BACKENDS}.torch:TimmModel", ("timm", "torch", "huggingface_hub"), "timm"),
    "transformers": Kind(
        f"{_BACKENDS}.transformers:TransformersModel",
        ("transformers", "torch", "torchvision", "huggingface_hub"),
        "transformers torch torchvision",
    ),
    "mxnet": Kind(f"{_BACKENDS}.mxnet:MxnetModel", ("mxnet",), 'mxnet==1.9.1 "numpy<2"'),
    "function": Kind(f"{_BACKENDS}.python:FunctionModel"),
    "handler": Kind(f"{_BACKENDS}.python:HandlerModel"),
}
"""A new kind of model is a module of `backends` and a row here."""

_SHAPING = (
    "size",
    "channels",
    "layout",
    "mean",
    "scale",
    "bgr",
    "output",
    "l2",
    "flip",
    "half",
    "keep_shape",
    "column",
)


@dataclass(frozen=True)
class Teacher:
    """Describes a model without loading it. A setting left at None is the model's own, or its kind's.

    `model` is a path or URL, `prefix,epoch`, a name on the Hugging Face Hub, `module:function`, or the
    object itself: a function from a batch to its outputs, or a Beam model handler of NumPy arrays.
    """

    model: Any
    _: KW_ONLY
    kind: str | None = None
    """Overrides detection."""
    size: int | tuple[int, int] | None = None
    """The model's input: a side, or width and height."""
    channels: int | None = None
    layout: str | None = None
    """`NCHW` or `NHWC`."""
    mean: float | tuple[float, ...] | None = None
    scale: float | tuple[float, ...] | None = None
    """The model gets (x - mean) / scale, x from 0 to 255. Three values are in the model's channel order."""
    bgr: bool = False
    output: str | None = None
    """The name or number of an output, or of a layer where the format names them."""
    l2: bool = False
    flip: bool = False
    """Average the outputs for an image and its mirror image, before `l2`."""
    half: bool = False
    trusted: bool = False
    """Allow a file to run the Python code that it holds."""
    batch_size: int | None = None
    device: str = "auto"
    threads: int | None = None
    """For each process that loads the model."""
    sha256: str | None = None
    """Refuse a model whose files have another hash."""
    fetch: Callable[..., str] | None = field(default=None, compare=False, repr=False)
    """`fetch(url, beside=urls)` gives the path of a local copy, next to those that exist of `urls`."""
    keep_shape: bool = False
    """Do not flatten the output."""
    column: str | None = None
    """The output becomes this column, with its shape, and not the sample's embedding."""
    imports: str | None = None
    """A module or a `.py` file to import first, such as that of a Keras model's custom layers."""
    _token: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.model, os.PathLike):
            object.__setattr__(self, "model", os.fspath(self.model))
        if not (isinstance(self.model, str) or callable(self.model) or hasattr(self.model, "run_inference")):
            raise SetupError(f"A teacher is a path, a name, a function or a model handler: {self.model!r}.")
        if self.kind is not None:
            check_name("kind of teacher", self.kind, KINDS)
        if self.layout is not None:
            check_name("layout", self.layout, ("NCHW", "NHWC"))
        if self.channels not in (None, 1, 3):
            raise SetupError(f"A teacher takes 1 or 3 channels, not {self.channels!r}.")
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(self.device)):
            raise SetupError(f"The teacher's device is mps, auto, cpu, cuda or cuda:N, not {self.device!r}.")
        for name in ("batch_size", "threads"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        for name, tidy in (("size", _size), ("mean", _levels), ("scale", _scale), ("output", str)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, tidy(getattr(self, name)))

    def replace(self, **changes: Any) -> Teacher:
        """A copy with some settings changed."""
        if "model" in changes:  # Only the token tells one function from another.
            changes["_token"] = uuid.uuid4().hex
        return dataclasses.replace(self, **changes)

    def shaping_settings(self) -> dict[str, Any]:
        """The settings that were given and that change the output, as batch size and device do not."""
        return {name: value for name in _SHAPING if (value := getattr(self, name))}

    def instance_key(self) -> tuple[object, ...]:
        """Equal for the copies that pickling makes, even where the model is an object with no equality."""
        return tuple(value for value in vars(self).values() if isinstance(value, str | int | tuple | None))


def _size(value: Any) -> tuple[int, ...]:
    sides = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(sides) not in (1, 2):
        raise SetupError(f"The teacher's size must be a side, or a width and a height, not {value!r}.")
    for side in sides:
        check_integer("The teacher's size", side, 1, _LONGEST_SIDE)
    return sides[0], sides[-1]


def _levels(value: Any) -> tuple[float, ...]:
    levels = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(levels) not in (1, 3) or not all(isinstance(n, int | float) and math.isfinite(n) for n in levels):
        raise SetupError(f"The teacher's mean and scale are one number or three, not {value!r}.")
    return tuple(map(float, levels))


def _scale(value: Any) -> tuple[float, ...]:
    if 0 in (levels := _levels(value)):
        raise SetupError("The teacher's scale divides, so it cannot be 0.")
    return levels
