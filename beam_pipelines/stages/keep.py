"""A whole task in one step, for a job in which no op, step or teacher needs to see the samples.

Such a job mostly keeps bytes, and Python's cost for each sample would be most of its time. So files are
checked a batch at a time, and no sample becomes an element of the graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.tasks import Task
from beam_pipelines.stages.reuse import samples_to_convert
from beam_pipelines.work.crashes import crash_mark
from transforms.formats.jpeg import sound_headers
from transforms.sample import Sample
from transforms.steps import EncodeStep

_BATCH_BYTES = 256 << 10
"""So much stays in the processor's cache from the check to the checksums."""


def needs_no_samples(job: Job) -> bool:
    return job.only_flags and not (job.recipe.ops or job.teacher) and job.options.views.views == 1


def encoded_samples(task: Task, job: Job) -> Iterator[Sample]:
    """What Read, Decode and Encode would give."""
    decoding, encoding = job.decoding, job.encoding
    encode = EncodeStep(encoding, decoding)
    may_keep = (encoding.format, encoding.check, decoding.srgb) == ("auto", "structure", False)
    channels = [
        count for count in (1, 3) if may_keep and not encoding.copies_records and decoding.can_keep(count)
    ]
    with crash_mark(job.work) as mark:
        for batch in _batches(samples_to_convert(task, job)):
            files = [sample.data or b"" if channels and sample.format is None else b"" for sample in batch]
            for sample, header in zip(batch, sound_headers(files), strict=True):
                mark(sample.positions[0])
                if header and header[2] in channels and header[0] * header[1] <= decoding.max_pixels:
                    # Read has just made it, so nobody else has it.
                    sample.format, (sample.width, sample.height, sample.channels) = "jpeg", header
                    yield sample
                else:
                    yield encode(sample)


def _batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    batch, size = [], 0
    for sample in samples:
        batch.append(sample)
        size += len(sample.data) if sample.data else _BATCH_BYTES
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
