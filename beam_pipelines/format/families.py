"""A family is the samples that must not straddle splits or folds. The plan and the loaders both use this."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.shuffling import first_equal, stable_order
from beam_pipelines.format.staging import checksum_of

FAMILIES = "index/families.bin"
MEMBER = np.dtype([("key", "<u8"), ("family", "<u8")])
"""The file has one for each key that shares its family with another, sorted by `key`, which is a hash."""
ROBOFLOW_MARK = ".rf."
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+(\.\w+)?(#\d+)?$")


def join_families(count: int, ties: Iterable[np.ndarray]) -> np.ndarray:
    """For each of `count` elements, the place of the first of its family.

    Elements with an equal value in any of `ties` are of one family, unless that value is 0.
    """
    links = [np.zeros((2, 0), np.int64)]
    for tie in ties:
        rows = np.flatnonzero(tie)
        heads = rows[first_equal(tie[rows])]
        links.append(np.stack([heads, rows]).compress(heads != rows, axis=1))
    firsts, ends = np.arange(count), np.hstack(links)
    while (ends := (roots := firsts[ends]).compress(roots[0] != roots[1], axis=1)).size:
        np.minimum.at(firsts, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(firsts, further := firsts[firsts]):
            firsts = further
    return firsts


def as_tie(places: np.ndarray) -> np.ndarray:
    """Numbers from 0 as a tie, in which a number that occurs only once is 0."""
    return (places.astype(np.uint32) + 1) * (np.bincount(places) > 1)[places]


def roboflow_photo(key: str) -> str:
    """Roboflow names each augmented copy of a photo NAME.rf.HASH. This gives the NAME, or an empty text."""
    found = _ROBOFLOW_COPY.match(key.rpartition("/")[2]) if ROBOFLOW_MARK in key else None
    return found[1] if found else ""


def members_of(keys: np.ndarray, families: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The file's content for `rows`, from each row's key hash and family. The least key names a family."""
    rows = rows[as_tie(families)[rows] != 0]
    rows = rows[stable_order(keys[rows])]
    keys = keys[rows]
    is_first = np.append(len(keys) > 0, keys[1:] != keys[:-1])[: len(keys)]
    keys, families = keys[is_first], families[rows[is_first]]
    sizes = np.bincount(families)
    np.minimum.at(least := np.full(len(sizes), 2**64 - 1, np.uint64), families, keys)
    return np.stack([keys, least[families]], axis=1).compress(sizes[families] > 1, axis=0).view(MEMBER)[:, 0]


def stored_families(root: str, manifest: Manifest, keys: np.ndarray) -> np.ndarray:
    """The family that a dataset has for each key hash, or 0."""
    for file in (file for file in manifest.files if file.file == FAMILIES):
        path = storage.join(root, FAMILIES)
        if not storage.exists(path) or checksum_of(data := storage.read(path)) != file.crc32c:
            raise DamageError(
                f"{path} is missing or damaged, so families cannot be kept whole. Copy it again."
            )
        members = np.frombuffer(data, MEMBER)
        found = members[members["key"].searchsorted(keys) % len(members)]
        return found["family"] * (found["key"] == keys)
    return np.zeros(len(keys), np.uint64)
