"""The plan's randomness. A draw is a hash, so it depends on neither NumPy's version nor other samples."""

from __future__ import annotations

import numpy as np

from beam_pipelines.format.shuffling import mix
from beam_pipelines.stages.scan import hash_texts


def draw(ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A uniform uint64 for each of `ids`. Draws for different seeds or purposes are unrelated."""
    return mix(ids ^ hash_texts([f"{purpose} {seed}"]))


def shuffled(rows: np.ndarray, ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """`rows` in the order of their draws. `ids` has a different value for every row of the census."""
    return rows[np.argsort(draw(ids[rows], seed, purpose))]
