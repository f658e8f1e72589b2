"""How large the output will be and what it will look like, judged by converting a few of its samples."""

from __future__ import annotations

import numpy as np

from beam_pipelines.format.record import Record
from beam_pipelines.format.shuffling import spaced
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan import SavedPlan
from beam_pipelines.stages.plan.look import RECORDS, look_at_records
from beam_pipelines.stages.read import read_chosen
from transforms.sample import Sample
from transforms.steps import image_steps, run_steps

_SAMPLES = 64
# The frame, the names of the features and the small numbers of a record in the default layout.
_RECORD_OVERHEAD = 140


def try_samples(job: Job, saved: SavedPlan) -> tuple[int | None, list[str]]:
    """The bytes in the default layout without embeddings, or None if no sample gave a record; and notices."""
    plan = saved.plan
    rows = np.unique(np.sort(plan.rows)[spaced(len(plan.rows), _SAMPLES)])
    steps = image_steps(job.recipe, job.decoding, job.encoding, job.options.run.seed)
    samples = read_chosen(job, saved.keys, rows)
    sizes, records = [], list[Record]()
    for view in (view for sample in samples for view in run_steps(steps, sample)):
        sizes.append(_record_size(view))
        if view.data and view.format and len(records) < RECORDS:
            records.append(Record(view.key, view.data, view.format, view.height, view.width, view.channels))
    return int(np.mean(sizes) * len(plan.rows)) if any(sizes) else None, list(look_at_records(records))


def _record_size(sample: Sample) -> int:
    if sample.data is None:
        return 0
    vectors = sum(4 * vector.size for vector in (sample.attributes, sample.embedding) if vector is not None)
    return len(sample.data) + len(sample.key) + len(sample.text or "") + vectors + _RECORD_OVERHEAD
