"""TorchScript, exported programs and timm models, on PyTorch."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from transforms.channels import to_pillow
from transforms.errors import SetupError
from transforms.geometry import Size
from transforms.teachers.backends.base import Model, choose_output, off_device, pick_output
from transforms.teachers.devices import Gpus
from transforms.teachers.failures import explained
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.teacher import Teacher

_ONLY_WEIGHTS = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
_TRAINED = re.compile(r"conv(olution|\dd)|^linear|mm$|matmul|einsum|_norm")


class TorchModel(Model):
    can_halve = True
    # Channels last is faster, but breaks the `view` with which many models flatten their last feature map.
    _memory_format = torch.contiguous_format

    @classmethod
    def find_gpus(cls, teacher: Teacher) -> Gpus:
        if torch.backends.mps.is_available():
            return Gpus("PyTorch", ("mps",))
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return Gpus.cuda("PyTorch", count, torch.version.cuda is not None)

    def __init__(self, files: ModelFiles, teacher: Teacher) -> None:
        torch.set_num_threads(teacher.threads or 1)
        self._device = torch.device(teacher.device)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)  # Or it also takes memory on the first GPU.
            torch.backends.cudnn.allow_tf32 = False
        self._teacher = teacher
        self._module = self._load(files)

    @abc.abstractmethod
    def _load(self, files: ModelFiles) -> Any:
        """Sets `feed`, and returns the module on its device."""

    def run(self, images: np.ndarray, feed: Feed) -> Any:
        # Bytes cross to the GPU, a quarter of what floats would be, and are scaled there.
        with torch.inference_mode():
            batch = torch.from_numpy(images).to(self._device)
            batch = (batch.flip(3) if feed.bgr else batch).float()
            batch.sub_(batch.new_tensor(feed.mean)).div_(batch.new_tensor(feed.scale))
            batch = batch.to(getattr(torch, feed.dtype))
            if feed.layout == "NCHW":
                batch = batch.permute(0, 3, 1, 2).contiguous(memory_format=self._memory_format)
            return self.forward(batch).float().cpu().numpy()

    def forward(self, batch: Any) -> Any:
        result = self._module(batch)
        self.output, value = pick_output(
            tuple(result) if type(result) is list else result, self._teacher.output
        )
        return value

    def front(self, batch: np.ndarray) -> Any:
        with torch.no_grad(), _UpToWeights() as stop:
            try:
                reached = self.forward(torch.from_numpy(batch).to(self._device))
            except Exception:  # TorchScript wraps what an operator raises.
                reached = stop.reached
        return off_device(reached)


class _UpToWeights(TorchDispatchMode):
    """Stops a model at its first trained operator, and keeps what that was given."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        if _TRAINED.search(name):
            self.reached = args[1 if name in ("addmm", "baddbmm") else 0]
            raise RuntimeError("stopped")
        return operator(*args, **(kwargs or {}))


class ScriptModel(TorchModel):
    def _load(self, files: ModelFiles) -> Any:
        # The function that was `torch.jit.load`, a name that PyTorch 2.16 no longer has.
        with explained("This PyTorch cannot load TorchScript", 'Run: pip install "torch<2.17"'):
            from torch.jit._serialization import load

        module = load(str(files.paths[0]), map_location=self._device).eval()
        half = self._teacher.half
        self.feed = Feed("NCHW", dtype="float16" if half else "float32")
        return module.half() if half else module.float()


class ExportedModel(TorchModel):
    def _load(self, files: ModelFiles) -> Any:
        from torch.export.passes import move_to_device_pass

        with contextlib.nullcontext() if self._teacher.trusted else _without_pickled_code():
            program = torch.export.load(str(files.paths[0]))
        names = program.graph_signature.user_inputs
        if len(names) != 1:
            raise SetupError(f"{files.name} takes {len(names)} inputs, not one. Wrap it in MODULE:FUNCTION.")
        image = next(node.meta["val"] for node in program.graph.nodes if node.name == names[0])
        self.feed = Feed.declared(list(image.shape), str(image.dtype).removeprefix("torch."), "NCHW")
        return move_to_device_pass(program, self._device).module()

    def forward(self, batch: Any) -> Any:
        # The graph has its types written in, so its weights cannot simply be halved.
        with torch.autocast(self._device.type, torch.float16, enabled=self._teacher.half):
            return super().forward(batch)


class TimmModel(TorchModel):
    _memory_format = torch.channels_last

    def _load(self, files: ModelFiles) -> Any:
        import timm

        if files.reference.startswith("timm:") and (registered := files.name.partition(":")[2]):
            weights = {"file": str(files.paths[1])}
            model: Any = timm.create_model(registered, pretrained=True, pretrained_cfg_overlay=weights).eval()
        else:
            model = timm.create_model(f"local-dir:{files.paths[0].parent}", pretrained=True).eval()
        config = timm.data.resolve_model_data_config(model)
        dtype = "float16" if self._teacher.half else "float32"
        feed = Feed.declared([None, *config["input_size"]], dtype, "NCHW")
        # With a prefetcher, timm's transform ends before scaling, which is done on the device.
        transform = timm.data.create_transform(**config, use_prefetcher=True)
        self.feed = dataclasses.replace(
            feed,
            fit=functools.partial(_timm_fit, transform, feed.size),
            mean=tuple(255 * level for level in config["mean"]),
            scale=tuple(255 * level for level in config["std"]),
        )
        outputs = ["features", *["logits"] * bool(model.num_classes), "patches"]
        self.output = choose_output(self._teacher.output, outputs)
        return model.to(self._device, getattr(torch, dtype), memory_format=torch.channels_last)

    def forward(self, batch: Any) -> Any:
        if self.output == "logits":
            return self._module(batch)
        patches = self._module.forward_features(batch)
        return patches if self.output == "patches" else self._module.forward_head(patches, pre_logits=True)


def _timm_fit(transform: Any, size: Size | None, pixels: np.ndarray) -> np.ndarray:
    """An image of the model's size has been cropped already, and a second crop would cut more away."""
    if (pixels.shape[1], pixels.shape[0]) == size:
        return pixels
    return np.asarray(transform(to_pillow(pixels))).transpose(1, 2, 0)


@contextlib.contextmanager
def _without_pickled_code() -> Iterator[None]:
    """`torch.export.load` unpickles whatever it is given, and only this variable overrules it."""
    before = os.environ.get(_ONLY_WEIGHTS)
    os.environ[_ONLY_WEIGHTS] = "1"
    try:
        yield
    except Exception as error:
        raise SetupError(
            f"The exported program cannot be loaded ({type(error).__name__}). It is damaged, from another "
            "version of PyTorch, or holds Python objects, which --teacher_trusted allows."
        ) from error
    finally:
        os.environ.pop(_ONLY_WEIGHTS)
        os.environ.update({} if before is None else {_ONLY_WEIGHTS: before})
