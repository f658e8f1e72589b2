"""Fingerprints, by which an update tells whether a sample has changed.

Datasets store them, so they must never change.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from google_crc32c import extend as crc32c

from beam_pipelines.job.job import Job
from beam_pipelines.stages.pages import contents_of_samples
from transforms.annotations import MASK, is_annotation
from transforms.paired import PairedImage
from transforms.sample import Sample


class Fingerprints:
    """Four checksums of a sample as it is read: of its image, of all else that decides what the transforms
    make of it, of what they pass on untouched, and of its image again. The first is never 0.
    """

    def __init__(self, job: Job) -> None:
        ops = job.recipe.ops
        self.is_opaque = not job.only_flags
        """The user's own code may read and change anything."""
        self.changes_pixels = not all(op.only_filters for op in ops)
        self._augments = self.is_opaque or job.options.views.views > 1 or any(op.is_random for op in ops)

    def take(self, samples: list[Sample], images: Sequence[int] | None = None) -> list[Sample]:
        """Sets them in place. `images` has the first of each, for samples that were not read."""
        for sample, image in zip(samples, images or contents_of_samples(samples), strict=True):
            sample.source_key = sample.key
            if sample.drop is not None:
                continue
            shaping = (0 if sample.view is None else 2 * sample.view + 2) + (
                self._augments and sample.training
            )
            details = 0
            if sample.text is not None or sample.attributes is not None or sample.embedding is not None:
                details = _checksum(0, sample.text, sample.attributes, sample.embedding)
            if sample.columns or sample.landmarks is not None or self.is_opaque:
                shaping, details = self._with_rest(sample, shaping, details)
            sample.fingerprint = (image & 0xFFFFFFFF, shaping, details, image >> 32)
        return samples

    def _with_rest(self, sample: Sample, shaping: int, details: int) -> tuple[int, int]:
        for name, value in sorted(sample.columns.items()):
            if isinstance(value, PairedImage) or (self.changes_pixels and is_annotation(name, value)):
                shaping = _checksum(shaping, name, value, sample.keypoint_flips)
                shaping ^= (sample.mask_fill ^ 255) * (name == MASK)
            else:
                details = _checksum(details, name, value)
        if sample.landmarks is not None and (self.changes_pixels or self.is_opaque):
            shaping = crc32c(shaping, _spelled(sample.landmarks))
        return _checksum(shaping, details, sample.label) if self.is_opaque else shaping, details


def _checksum(crc: int, *values: Any) -> int:
    """Of the list of the values."""
    return int(crc32c(crc, b"".join([b"%d" % len(values), *map(_spelled, values)])))


def _spelled(value: Any) -> bytes:
    """An array counts as the list of its shape and its bytes."""
    if isinstance(value, np.ndarray):
        return (
            _spelled(value.tolist()) if value.dtype.hasobject else _array_head(value.shape) + value.tobytes()
        )
    if isinstance(value, (list, tuple)):
        return b"".join([b"%d" % len(value), *map(_spelled, value)])
    return bytes(value) if isinstance(value, bytes) else ascii(value).encode()


@functools.lru_cache(maxsize=1024)
def _array_head(shape: tuple[int, ...]) -> bytes:
    return b"".join(b"%d" % number for number in (2, len(shape), *shape))
