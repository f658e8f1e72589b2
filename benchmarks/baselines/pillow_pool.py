"""The usual Pillow script: open, crop, resize with Lanczos, save."""

from __future__ import annotations

import io

from PIL import Image

from benchmarks.baselines import pool


def square(image: Image.Image, size: int) -> Image.Image:
    if image.mode != "RGB":
        image = image.convert("RGB")
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side)).resize((size, size), Image.Resampling.LANCZOS)


def resize(path: str, size: int) -> bytes:
    jpeg = io.BytesIO()
    with Image.open(path) as image:
        square(image, size).save(jpeg, "JPEG", quality=pool.QUALITY)
    return jpeg.getvalue()


if __name__ == "__main__":
    pool.main(resize)
