"""Read: fetch the samples of a task from their source, and tell each what the plan gave it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from beam_pipelines import work
from beam_pipelines.job import Job
from beam_pipelines.stages.plan.classes import NO_LABEL
from beam_pipelines.stages.plan.splits import is_training
from beam_pipelines.stages.plan.tasks import NOWHERE, Task
from beam_pipelines.stages.scan import Page
from transforms.sample import Sample

_STRAY = "no label, where the others of its split have one (give it a class, or use --no_labels)"


def read_samples(task: Task, job: Job) -> Iterator[Sample]:
    if not job.work.is_open():
        return
    page: Page = work.load(task.page)
    rows = task.rows.read(task.first_row + task.start, task.first_row + task.stop)
    pending = rows["positions"][:, 0] != NOWHERE
    entries = list(itertools.compress(page.entries(task.start, task.stop), pending.tolist()))
    readable = [entry for entry in entries if entry.fault is None]
    samples = iter(job.inputs[page.input].source.read(page.partition, readable) if readable else ())
    training = [is_training(split) for split in task.rows.splits]
    columns = (rows[name][pending].tolist() for name in ("label", "split", "repeat", "positions"))
    for entry, label, split, repeat, positions in zip(entries, *columns, strict=True):
        sample = next(samples) if entry.fault is None else Sample(entry.key).rejected(entry.fault)
        if label == NO_LABEL:
            label = None
            if task.rows.labelled and sample.drop is None:
                sample = sample.rejected(_STRAY)
        yield sample.replace(
            key=task.rows.naming.key(page.input, entry.split, entry.key, repeat),
            label=label,
            training=training[split],
            positions=tuple(positions if positions[-1] != NOWHERE else positions[:1]),
        )
