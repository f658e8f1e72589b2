"""What the name of a split means."""

from __future__ import annotations

import re


def is_training(split: str) -> bool:
    """Whether a model learns from the split. Only such splits are augmented, in a job and in a loader."""
    return re.match(r"train|fold\d+$", split, re.IGNORECASE) is not None
