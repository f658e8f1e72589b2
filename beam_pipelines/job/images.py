"""From the flags to what happens to each image."""

from __future__ import annotations

import dataclasses

from beam_pipelines.options import Options
from transforms.decoding import Decoding
from transforms.encoding import Encoding
from transforms.recipe import Recipe
from transforms.steps import image_steps


def image_settings(options: Options) -> tuple[Recipe, Decoding, Encoding]:
    """Raises SetupError."""
    images = options.images
    size = f"center_crop|resize({images.size})" if images.size else ""
    decoding = Decoding(
        channels=images.channels,
        background=images.background,
        full_decode=images.full_decode,
        srgb=images.srgb,
        pixel_range=options.source.pixel_range,
    )
    if images.max_pixels:
        decoding = dataclasses.replace(decoding, max_pixels=images.max_pixels)
    encoding = Encoding(format=images.encoding, quality=images.quality, check=images.check)
    image_steps(Recipe.parse(""), decoding, encoding)  # Refuses an encoding that cannot hold the channels.
    text = "|".join(filter(None, (images.ops.strip(), size)))
    return Recipe.parse(text, mask_fill=images.mask_fill, min_visible=images.min_visible), decoding, encoding
