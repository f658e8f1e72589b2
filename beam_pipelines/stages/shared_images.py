"""Counting the images that the input's own splits share, from the checksums that every job takes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from beam_pipelines.format.digests import short_digest
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.remarks import DEAL_ANEW
from beam_pipelines.stages.plan.samples import first_equal
from beam_pipelines.stages.plan.tasks import final_keys
from beam_pipelines.stages.planning import Plan
from beam_pipelines.stages.read import read_chosen
from beam_pipelines.wording import counted, printable

_MOST_READ = 10_000


def shared_images(job: Job, plan: Plan, checksums: np.ndarray, written: np.ndarray) -> Iterator[str]:
    """`checksums` and the mask `written` are by position. Training splits have the first positions."""
    if len(plan.splits) < 2:
        return
    positions = np.flatnonzero(written & (checksums != 0))
    splits = np.searchsorted([at.stop for at in plan.splits.values()], positions, "right").astype(np.uint16)
    hashes, rows = checksums[positions], plan.rows[positions]
    is_suspect = np.isin(hashes, hashes[splits != splits[first_equal(hashes)]])
    hashes, rows, splits = hashes[is_suspect], rows[is_suspect], splits[is_suspect]
    # Checksums are short, so a few are equal by chance.
    if is_exact := len(wanted := np.unique(rows)) <= _MOST_READ:
        samples = read_chosen(job, plan.tasks, wanted)
        images = (
            each.data or (each.pixels.tobytes() if each.picture else each.key.encode()) for each in samples
        )
        hashes = np.array([short_digest(content=image) for image in images], np.uint64)[
            wanted.searchsorted(rows)
        ]
    originals = first_equal(hashes)
    if len(copies := np.flatnonzero(splits != splits[originals])):
        examples = (
            f"{next(final_keys(plan.tasks, rows[[at]]))} in {list(plan.splits)[splits[at]]}"
            for at in (copies[0], originals[copies[0]])
        )
        count = "about " * (not is_exact) + counted(len(np.unique(rows[copies])), "copy", "copies")
        yield printable(
            f"The input's own splits stay as published, though they share images: {count}, such as "
            f"{' of '.join(examples)}. To keep copies in one split, {DEAL_ANEW}."
        )
