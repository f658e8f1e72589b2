"""Generated images, and the steps as one call."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from transforms.decoding import Decoding
from transforms.encoding import Encoding
from transforms.recipe import Recipe
from transforms.sample import Sample
from transforms.steps import image_steps, run_steps


def photo(width=96, height=64, mode="RGB", seed=0):
    """Smooth blobs without symmetry, so that any shift, flip or swap shows."""
    shape = (height // 12 + 2, width // 12 + 2, 4)
    coarse = np.random.default_rng(seed).integers(30, 226, shape, np.uint8)
    bands = [Image.fromarray(coarse[..., n]).resize((width, height), Image.BICUBIC) for n in range(4)]
    return Image.merge("RGBA", bands) if mode == "RGBA" else Image.merge("RGB", bands[:3]).convert(mode)


def saved(image, format="JPEG", **settings):
    file = io.BytesIO()
    image.save(file, format, **settings)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def with_segment(jpeg, marker, body):
    return jpeg[:2] + segment(marker, body) + jpeg[2:]


def chunk(kind, body, crc=None):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", crc or zlib.crc32(kind + body))


def with_chunk(png, kind, body, crc=None):
    return png[:33] + chunk(kind, body, crc) + png[33:]


def convert(source, ops="", channels=None, **encoding):
    """A file's bytes, or a sample, after all the steps."""
    sample = source if isinstance(source, Sample) else Sample("key", source)
    for _, step in image_steps(Recipe.parse(ops), Decoding(channels), Encoding(**encoding)):
        sample = step(sample)
    return sample


def pixels_after(source, ops="", channels=None):
    sample = convert(source, ops, channels, format="raw")
    assert sample.drop is None
    return np.frombuffer(sample.data, np.uint8).reshape(sample.height, sample.width, sample.channels)


def difference(ours, theirs):
    theirs = np.atleast_3d(np.asarray(theirs))
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs)


def psnr(ours, theirs):
    return 10 * np.log10(255**2 / max(np.mean(difference(ours, theirs) ** 2), 1e-9))


def on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def views_of(source, ops, views=1, channels=None, seed=0, clean_view=False, **fields):
    """The pixels of each view of an image, an array or a file's bytes."""
    if isinstance(source, bytes):
        sample = Sample(**{"key": "key", "data": source, **fields})
    else:
        sample = Sample.from_pixels(**{"key": "key", "pixels": np.asarray(source), **fields})
    recipe = Recipe.parse(ops)
    steps = image_steps(recipe, Decoding(channels), Encoding("raw"), seed, views=views, clean_view=clean_view)
    results = run_steps(steps, sample)
    assert [view.drop for view in results] == [None] * len(results)
    return [np.frombuffer(v.data, np.uint8).reshape(v.height, v.width, v.channels) for v in results]


def augmented(source, ops, **settings):
    (pixels,) = views_of(source, ops, **settings)
    return pixels
