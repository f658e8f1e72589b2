"""Copies planted among pictures, and how many of them a report finds."""

import io
import itertools

import numpy as np
from PIL import Image


def encoded(image, format="PNG", **settings):
    file = io.BytesIO()
    image.save(file, format, **settings)
    return file.getvalue()


def scaled(image, factor, filter=Image.Resampling.LANCZOS):
    return image.resize((round(image.width * factor), round(image.height * factor)), filter)


COPIES = {
    "same pixels": lambda image: encoded(image, compress_level=1),
    "half": lambda image: encoded(scaled(image, 0.5), "JPEG", quality=90),
    "quarter": lambda image: encoded(scaled(image, 0.25, Image.Resampling.BILINEAR), "JPEG", quality=75),
    "enlarged": lambda image: encoded(scaled(image, 1.5, Image.Resampling.BICUBIC), "JPEG", quality=75),
    "squashed": lambda image: encoded(image.resize((224, 224), Image.Resampling.NEAREST), "JPEG", quality=75),
    "quality 30": lambda image: encoded(image, "JPEG", quality=30),
    "quality 10": lambda image: encoded(image, "JPEG", quality=10),
}


def scene(seed, size=(160, 120)):
    """Detail at every scale, and most of it coarse, as in a photo."""
    chance = np.random.default_rng(seed)
    layers = (
        np.asarray(Image.fromarray(chance.integers(0, 256, (side, side, 3), np.uint8)).resize(size)) * weight
        for side, weight in ((3, 0.45), (7, 0.3), (16, 0.15), (40, 0.1))
    )
    return Image.fromarray(sum(layers).astype(np.uint8))


def plant(originals):
    """Files in `train/` and `val/`. Every second picture gets one copy, and every second copy is a leak.

    Returns the files, and the kind of each planted pair of keys.
    """
    files, pairs = {}, {}
    kinds = itertools.cycle(COPIES)
    for number, (name, data) in enumerate(originals.items()):
        files[key := f"train/{name}"] = data
        if number % 2 == 0:
            kind, image = next(kinds), Image.open(io.BytesIO(data)).convert("RGB")
            copy = f"{'val' if number % 4 else 'train'}/{name.rpartition('.')[0]}-copy.jpg"
            files[copy] = COPIES[kind](image)
            pairs[frozenset((key, copy))] = kind
    return files, pairs


def found_pairs(report):
    groups = ([member["key"] for member in group["members"]] for group in report["duplicates"]["groups"])
    return {frozenset(pair) for keys in groups for pair in itertools.combinations(keys, 2)}
