"""Counting the images that the input's own splits share, from the hashes that every job takes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from beam_pipelines.format.shuffling import first_equal
from beam_pipelines.stages.plan.remarks import DEAL_ANEW
from beam_pipelines.stages.plan.tasks import final_keys
from beam_pipelines.stages.planning import Plan
from beam_pipelines.stages.runs import contents_of
from beam_pipelines.wording import counted, printable


def shared_images(plan: Plan, made: np.ndarray, written: np.ndarray) -> Iterator[str]:
    """`made` and the mask `written` are by position. Training splits have the first positions."""
    if len(plan.splits) < 2:
        return
    positions = np.flatnonzero(written & (made["fingerprint"][:, 0] != 0))
    splits = np.searchsorted([at.stop for at in plan.splits.values()], positions, "right").astype(np.uint16)
    hashes, rows = contents_of(made)[positions], plan.rows[positions]
    originals = first_equal(hashes)
    if len(copies := np.flatnonzero(splits != splits[originals])):
        examples = (
            f"{next(final_keys(plan.tasks, rows[[at]]))} in {list(plan.splits)[splits[at]]}"
            for at in (copies[0], originals[copies[0]])
        )
        count = counted(len(np.unique(rows[copies])), "copy", "copies")
        yield printable(
            f"The splits stay as they were given, though they share images: {count}, such as "
            f"{' of '.join(examples)}. To keep copies in one split, {DEAL_ANEW}."
        )
