"""Leaving out exact copies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from beam_pipelines.stages.plan.pool import Pool
from beam_pipelines.stages.scan import UNREAD

_EXAMPLES = 3


def drop_duplicates(
    pool: Pool, contents: np.ndarray, splits: np.ndarray, key_of: Callable[[int], str]
) -> list[str]:
    """Keeps the first row with each content hash, and returns notices.

    Groups are left alone: verification pairs use the same image many times on purpose.
    """
    alone = np.bincount(pool.leaders)[pool.leaders] == 1
    rows = np.flatnonzero(pool.kept & alone & (contents != UNREAD))
    _, firsts, kinds = np.unique(contents[rows], return_index=True, return_inverse=True)
    originals = rows[firsts[kinds]]
    copies, originals = rows[rows != originals], originals[rows != originals]
    pool.drop("--dedupe", copies)
    labelled = pool.has_label(copies) & pool.has_label(originals)
    notices = []
    for what, differ in (
        ("label", labelled & (pool.labels[copies] != pool.labels[originals])),
        ("split", splits[copies] != splits[originals]),
    ):
        if differ.any():
            pairs = zip(
                copies[differ][:_EXAMPLES].tolist(), originals[differ][:_EXAMPLES].tolist(), strict=True
            )
            examples = ", ".join(f"{key_of(copy)} (kept: {key_of(original)})" for copy, original in pairs)
            notices.append(
                f"Duplicates with another {what} than the kept copy: {differ.sum():,}, such as {examples}."
            )
    return notices
