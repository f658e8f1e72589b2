"""From a stored image to what a model takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from transforms.channels import with_channels
from transforms.decoding import Decoding
from transforms.errors import BadImage, SetupError
from transforms.geometry import Size
from transforms.resampling import resample
from transforms.sample import Sample
from transforms.steps import DecodeStep
from transforms.teachers.scaling import FACE_SIZES, FACES, PIXELS, Scaling, UnknownScaling
from transforms.teachers.teacher import Teacher

USUAL_SIZES = ((112, 112), (224, 224))
"""Those at which a model with an open size is tried."""
# Scaling the shorter side of a sliver to a model's size can take gigabytes.
_MOST_ASPECT = 1000


@dataclass(frozen=True)
class Feed:
    """What a model is given."""

    layout: str
    size: Size | None = None
    """None where images go in at their stored size."""
    channels: int = 3
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """Each is empty while it is unknown."""
    bgr: bool = False
    dtype: str = "float32"
    fixed_batch: int | None = None
    """The only batch size that the model takes."""
    fit: Callable[[np.ndarray], np.ndarray] | None = None
    """The model's own resizing and cropping. Without it, an image is stretched whole."""

    @classmethod
    def declared(cls, shape: Sequence[object], dtype: str, usual_layout: str) -> Feed:
        """For a model that states its input's shape, in which anything but a positive integer is open."""
        sizes = [n if isinstance(n, int) and n > 0 else None for n in shape] or [None] * 4
        if len(sizes) != 4:
            raise SetupError(f"The teacher's input has the shape {list(shape)}, which is no batch of images.")
        fitting = [layout for layout in ("NCHW", "NHWC") if sizes[layout.index("C")] in (1, 3)]
        layout = fitting[0] if len(fitting) == 1 else usual_layout
        batch, height, width, channels = (sizes[layout.index(axis)] for axis in "NHWC")
        size = (width, height) if width and height else None
        feed = cls(layout, size, 1 if channels == 1 else 3, dtype=dtype, fixed_batch=batch)
        return feed.scaled(PIXELS) if dtype == "uint8" else feed

    def scaled(self, scaling: Scaling | None) -> Feed:
        """With that scaling, in place of what is unknown."""
        mean, scale = scaling or ((), ())
        return dataclasses.replace(self, mean=self.mean or mean, scale=self.scale or scale)

    def settled(self, size: Size | None) -> Feed:
        """With a scaling for images that go in at that size. Raises UnknownScaling."""
        if not (self.has_scaling or size in FACE_SIZES):
            raise UnknownScaling(
                "The teacher's file does not say how pixels were scaled when it was trained.", self.channels
            )
        return self.scaled(FACES)

    def changed_by(self, teacher: Teacher) -> Feed:
        """With the settings that the user gave."""
        given = teacher.shaping_settings()
        feed = dataclasses.replace(self, **{name: given[name] for name in vars(self) if name in given})
        if teacher.size or feed.channels != self.channels:
            feed = dataclasses.replace(feed, fit=None)
        if max(len(feed.mean), len(feed.scale)) > feed.channels:
            raise SetupError("The teacher takes one channel, so its mean and scale are one number each.")
        if feed.dtype == "uint8" and feed.scales:
            raise SetupError("The teacher takes uint8 pixels, which cannot be given a mean or a scale.")
        return feed

    @property
    def has_scaling(self) -> bool:
        return bool(self.mean and self.scale)

    @property
    def scales(self) -> bool:
        return any(self.mean) or set(self.scale) != {1}

    def pixels(self, sample: Sample, decoding: Decoding) -> np.ndarray:
        """The sample's image with the model's size and channels, uint8. Raises BadImage."""
        # Its bytes, if it has any, are what the student will decode; a picture beside them may be older.
        pixels = DecodeStep(decoding, lazy=True).run(sample).pixels
        pixels = with_channels(pixels, self.channels, decoding.background)
        if self.fit:
            if max(pixels.shape[:2]) > _MOST_ASPECT * min(pixels.shape[:2]):
                raise BadImage("too narrow for the teacher's own resizing")
            return self.fit(pixels)
        if self.size not in (None, (pixels.shape[1], pixels.shape[0])):
            pixels = resample(pixels, self.size, "bicubic")
        return pixels

    def batch(self, images: np.ndarray) -> np.ndarray:
        """NHWC uint8 RGB images as the model's input."""
        images = images[..., ::-1] if self.bgr else images
        first = self.layout == "NCHW"
        batch = np.array(images.transpose(0, 3, 1, 2) if first else images, np.float32, order="C")
        if self.scales:
            shape = (-1, 1, 1) if first else (-1,)
            batch -= np.array(self.mean, np.float32).reshape(shape)
            batch /= np.array(self.scale, np.float32).reshape(shape)
        return batch.astype(self.dtype, copy=False)

    def __str__(self) -> str:
        size = "{}x{}".format(*self.size) if self.size else "the stored size"
        if self.fit:
            size = f"{size if self.size else 'sized'} by its own processor"
        colours = "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB"
        scaling = f"(x - {_listed(self.mean)}) / {_listed(self.scale)}" if self.scales else "0 to 255"
        return f"{size}, {colours}, {self.layout}, {scaling}"


def _listed(levels: tuple[float, ...]) -> str:
    text = ", ".join(f"{level:g}" for level in levels)
    return text if len(levels) == 1 else f"[{text}]"
