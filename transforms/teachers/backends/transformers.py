"""Vision models of Hugging Face's `transformers`, with their own preprocessing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from transforms.errors import SetupError
from transforms.teachers.backends.base import choose_output
from transforms.teachers.backends.torch import TorchModel
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles

_OUTPUTS = ("features", "patches", "logits")


class TransformersModel(TorchModel):
    def _load(self, files: ModelFiles) -> Any:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder, dtype = files.paths[0].parent, "float16" if self._teacher.half else "float32"
        local = {"local_files_only": True, "trust_remote_code": self._teacher.trusted}
        self.output = choose_output(self._teacher.output, _OUTPUTS)
        auto = (
            transformers.AutoModelForImageClassification
            if self.output == "logits"
            else transformers.AutoModel
        )
        model, loading = auto.from_pretrained(folder, output_loading_info=True, use_safetensors=True, **local)
        # Weights that the file lacks are drawn at random. A classifier's file has no pooler, for one.
        missing = sorted(loading["missing_keys"])
        self._has_pooler = not any("pooler" in name for name in missing)
        if needed := [name for name in missing if "pooler" not in name and "mask_token" not in name]:
            raise SetupError(f"{files.name} has no weights for {needed[0]}, which its {self.output} need.")
        self.feed = _feed(transformers.AutoImageProcessor.from_pretrained(folder, **local), dtype)
        return model.to(self._device, getattr(torch, dtype)).eval()

    def forward(self, batch: Any) -> Any:
        # A model of images and texts, such as CLIP, has a call for images alone.
        result = getattr(self._module, "get_image_features", self._module)(pixel_values=batch)
        if self.output != "features":
            return result.logits if self.output == "logits" else result.last_hidden_state
        if self._has_pooler and (pooled := result.get("pooler_output")) is not None:
            return pooled.flatten(1)
        if result.last_hidden_state.ndim != 3 or not hasattr(
            getattr(self._module, "embeddings", None), "cls_token"
        ):
            raise SetupError("The teacher has no features of the whole image. Give --teacher_output patches.")
        return result.last_hidden_state[:, 0]


def _feed(processor: Any, dtype: str) -> Feed:
    """The processor sizes each image. Its scaling is read from black and white, to be done on the device."""

    def processed(level: int, size: tuple[int, int]) -> np.ndarray:
        return processor(Image.new("RGB", size, (level,) * 3), return_tensors="np")["pixel_values"][0]

    dark, light = processed(0, (300, 200)), processed(255, (200, 300))
    black, white = (
        image[:, image.shape[1] // 2, image.shape[2] // 2].astype(float) for image in (dark, light)
    )
    scale = 255 / (white - black)
    return Feed(
        "NCHW",
        size=(dark.shape[2], dark.shape[1]) if dark.shape == light.shape else None,
        mean=tuple((-black * scale).round(4).tolist()),
        scale=tuple(scale.round(4).tolist()),
        dtype=dtype,
        fit=functools.partial(_fit, processor),
    )


def _fit(processor: Any, pixels: np.ndarray) -> np.ndarray:
    sized = processor(Image.fromarray(pixels), do_rescale=False, do_normalize=False, return_tensors="np")
    return sized["pixel_values"][0].transpose(1, 2, 0).round().clip(0, 255).astype(np.uint8)
