"""The plan's randomness. A draw is a hash, so it depends on neither NumPy's version nor other samples."""

from __future__ import annotations

import numpy as np

from beam_pipelines.stages.scan import hash_texts


def draw(ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A uniform uint64 for each of `ids`. Draws for different seeds or purposes are unrelated."""
    return mix(ids ^ hash_texts([f"{purpose} {seed}"]))


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step: a bijection of uint64 in which every bit affects every other."""
    mixed = values.astype(np.uint64)
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
