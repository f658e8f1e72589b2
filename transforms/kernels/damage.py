"""Losses of quality. Each takes and gives an L or RGB image."""

from __future__ import annotations

import io

import numpy as np
import simplejpeg
from PIL import Image, ImageFilter

from transforms.channels import from_pillow, to_pillow
from transforms.errors import BadImage
from transforms.geometry import MAX_SIDE


def blur(image: Image.Image, radius: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


def noise(image: Image.Image, sigma: float, seed: int) -> Image.Image:
    pixels = from_pillow(image)
    noisy = np.random.default_rng(seed).standard_normal(pixels.shape, np.float32) * np.float32(sigma) + pixels
    return to_pillow(np.rint(noisy.clip(0, 255)).astype(np.uint8))


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    if max(image.size) > MAX_SIDE:
        raise BadImage(f"JPEG cannot hold a side of {max(image.size)} pixels")
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    # Not Image.open, whose own pixel limit would overrule the user's.
    return to_pillow(simplejpeg.decode_jpeg(file.getvalue(), "GRAY" if image.mode == "L" else "RGB"))
