"""Which rows of a batch belong together, for invariance and contrastive losses."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError


class PairMasks(NamedTuple):
    same_image: np.ndarray
    same_class: np.ndarray


def pair_masks(keys: Any, labels: Any) -> PairMasks:
    """Boolean n x n matrices from keys and labels (ids or one-hot). A pair is marked once, at i < j."""
    keys, labels = np.asarray(keys), np.asarray(labels)
    if labels.ndim == 2:
        labels = labels.argmax(axis=1)
    if keys.ndim != 1 or keys.shape != labels.shape:
        raise UsageError(f"pair_masks needs a label for each key, not {labels.shape} for {keys.shape}.")
    return PairMasks(*(np.triu(values[:, None] == values, 1) for values in (keys, labels)))
