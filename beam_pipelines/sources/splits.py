"""Which names of folders, files and arrays mean a split."""

from __future__ import annotations

import re

SPLIT_NAMES = frozenset({"train", "training", "val", "valid", "validation", "dev", "test", "testing"})


def words(name: str) -> list[str]:
    """The words of a name, however they are joined: `X_train`, `trainImages`, `train2017/data`."""
    return re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)


def is_split(name: str) -> bool:
    return name.lower() in SPLIT_NAMES


def split_in(name: str) -> str | None:
    """The split that a name such as `bedroom_val_lmdb` mentions; None if it mentions none, or two.

    `t10k` is MNIST's word for its test split.
    """
    found = {word.lower(): word for word in words(name.replace("t10k", "test")) if is_split(word)}
    return found.popitem()[1] if len(found) == 1 else None
