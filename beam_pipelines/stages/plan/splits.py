"""Which split each sample belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from beam_pipelines.stages.plan.census import Census, Coded


def source_splits(census: Census, given: Sequence[str | None]) -> Coded:
    """The split that the user gave each input, else the source's, else `train`. Training comes first."""
    names = [_file_name(given[input] or split or "train") for input, split in census.splits.values]
    ordered = sorted(set(names), key=lambda name: (not is_training(name), name))
    codes = np.array([ordered.index(name) for name in names], np.uint16)
    return Coded(codes[census.splits.codes], ordered)


def is_training(split: str) -> bool:
    return split.lower().startswith("train")


def _file_name(split: str) -> str:
    return re.sub(r"^\.|[^\w.-]", "_", split)
