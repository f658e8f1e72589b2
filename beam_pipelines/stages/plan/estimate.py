"""How large the output will be, judged by converting a few of its samples."""

from __future__ import annotations

import numpy as np

from beam_pipelines import work
from beam_pipelines.job import Job
from beam_pipelines.stages.plan import SavedPlan
from beam_pipelines.stages.read import read_rows
from transforms.sample import Sample
from transforms.steps import image_steps, run_steps

_SAMPLES = 64
# The frame, the names of the features and the small numbers of a record in the default layout.
_RECORD_OVERHEAD = 140


def estimate_bytes(job: Job, saved: SavedPlan) -> int | None:
    """Without embeddings, and for the default layout. None if none of the samples could be converted."""
    plan, finder = saved.plan, saved.keys
    count = min(_SAMPLES, len(plan.rows))
    rows = np.unique(np.sort(plan.rows)[(2 * np.arange(count) + 1) * len(plan.rows) // (2 * count)])
    pages = np.searchsorted(finder.page_starts, rows, side="right") - 1
    steps = image_steps(job.recipe, job.decoding, job.encoding, job.options.run.seed)
    sizes: list[int] = []
    for number in np.unique(pages).tolist():
        first, stop = finder.page_starts[number : number + 2].tolist()
        wanted = np.isin(np.arange(first, stop), rows)
        page = work.load(finder.pages[number])
        for sample in read_rows(job, page, 0, finder.rows, finder.rows.read(first, stop), wanted):
            sizes += map(_record_size, run_steps(steps, sample))
    return int(np.mean(sizes) * len(plan.rows)) if any(sizes) else None


def _record_size(sample: Sample) -> int:
    if sample.data is None:
        return 0
    vectors = sum(4 * vector.size for vector in (sample.attributes, sample.embedding) if vector is not None)
    return len(sample.data) + len(sample.key) + len(sample.text or "") + vectors + _RECORD_OVERHEAD
