"""Vision models of Hugging Face's `transformers`, with their own preprocessing."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from transforms.channels import to_pillow
from transforms.errors import SetupError
from transforms.teachers.backends.base import choose_output, off_device
from transforms.teachers.backends.torch import TorchModel
from transforms.teachers.feed import Feed
from transforms.teachers.files import ModelFiles
from transforms.teachers.scaling import PIXELS

_OUTPUTS = ("features", "patches", "logits")
_ROUNDING = 1.5
"""In levels of 0 to 255. Some processors resize floats, where workers resize bytes."""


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
        if getattr(model.config, "mask_ratio", None):  # A masked autoencoder hides patches even in eval mode.
            model.config.mask_ratio = 0.0
        # A model of images and texts, such as CLIP, has a call for images alone.
        self._call = getattr(model, "get_image_features", model)
        self._takes = inspect.signature(getattr(model, "get_image_features", model.forward)).parameters
        self._processor = transformers.AutoImageProcessor.from_pretrained(folder, **local)
        followed = self._followed_feed(dtype)
        self._is_followed, self.feed = bool(followed), followed or Feed("NHWC", dtype=dtype).scaled(PIXELS)
        if not followed and (self._teacher.mean or self._teacher.scale or self._teacher.bgr):
            raise SetupError(
                f"Only its own processor can prepare images for {files.name}. "
                "Leave out --teacher_mean, --teacher_scale and --teacher_bgr."
            )
        return model.to(self._device, getattr(torch, dtype)).eval()

    def _inputs(self, images: np.ndarray) -> dict[str, Any]:
        """The model's arguments as its processor makes them. Images of one size are not padded to match."""
        made = self._processor(list(map(to_pillow, images)), return_tensors="pt")
        return {name: value for name, value in made.items() if name in self._takes or name == "pixel_values"}

    def _followed_feed(self, dtype: str) -> Feed | None:
        """A feed that lets workers size images and the device scale them, if that gives the same inputs."""
        with contextlib.suppress(Exception):  # Many processors cannot size an image without scaling it.
            feed, noise = _feed(self._processor, dtype), np.random.default_rng(0)
            for shape in ((150, 333, 3), (700, 500, 3)):
                pixels = noise.integers(0, 256, shape, np.uint8)
                ours, theirs = feed.batch(_fit(self._processor, pixels)[None]), self._inputs(pixels[None])
                levels = np.abs(ours - theirs.pop("pixel_values").numpy()).max() * max(feed.scale)
                if levels > _ROUNDING or not all(
                    name == "pixel_mask" and theirs[name].all() for name in theirs
                ):
                    return None
            return feed
        return None

    def run(self, images: np.ndarray, feed: Feed) -> Any:
        if self._is_followed:
            return super().run(images, feed)
        inputs = transformers.BatchFeature(self._inputs(images)).to(getattr(torch, feed.dtype))
        with torch.inference_mode():
            return off_device(self._output_for(**inputs.to(self._device)))

    def forward(self, batch: Any) -> Any:
        return self._output_for(pixel_values=batch)

    def _output_for(self, **inputs: Any) -> Any:
        result = self._call(**inputs)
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
