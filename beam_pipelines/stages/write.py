"""Write: turn samples into the outcomes of their positions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, itemgetter

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.schema import cells_of
from beam_pipelines.job.history import datasets
from beam_pipelines.job.job import Job
from beam_pipelines.layouts.base import UnfitImage
from beam_pipelines.stages.batches import Mark, marked, no_mark
from beam_pipelines.stages.runs import Extras, RunWriter, StretchWriter
from transforms.annotations import annotation_fault
from transforms.sample import Origin, Sample

KINDS = ("records", "rejected", "filtered")
_NO_EXTRAS = (0, "", 0, False)
_is_cheap = functools.lru_cache(maxsize=16)(storage.has_cheap_requests)


def writer_for(job: Job) -> RunWriter:
    return StretchWriter(job.work) if job.reads_by_position else RunWriter(job.work)


def write_outcomes(
    samples: Sequence[Sample], writer: RunWriter, job: Job, mark: Mark = no_mark
) -> dict[str, int]:
    """Returns at how many positions each of the KINDS of outcome was written."""
    writer.turn_to(samples[0].positions[0], samples[-1].positions[0])
    if job.input_outputs.stale:
        samples = list(map(job.input_outputs.without_stale, samples))
    shapes: dict[Sample, tuple[int, ...]] = {}
    fitted = [sample if sample.drop else _fitted(sample, job, shapes) for sample in samples]
    records = [sample for sample in fitted if sample.drop is None]
    try:
        payloads = job.layout.pack_all(marked(records, mark))
    except UnfitImage as error:
        if len(samples) == 1:
            return write_outcomes([samples[0].rejected(str(error))], writer, job)
        counts = [write_outcomes([sample], writer, job, mark) for sample in samples]
        return {kind: sum(each[kind] for each in counts) for kind in KINDS}
    written = {"records": len(records), "rejected": 0, "filtered": 0}
    for sample in fitted if len(records) < len(fitted) else ():
        if drop := sample.drop:
            for position in sample.positions:
                writer.add_drop(position, drop)
            written["rejected" if drop.rejected else "filtered"] += len(sample.positions)
    if records:
        _describe(records, shapes, writer)
        writer.add_records(
            records, *payloads, None if job.options.run.no_pointers else _pointers(records, payloads.images)
        )
    return written


def _fitted(sample: Sample, job: Job, shapes: dict[Sample, tuple[int, ...]]) -> Sample:
    """The sample as it is stored, or a reject. `shapes` gets that of its embedding, which is now flat."""
    if (embedding := sample.embedding) is not None:
        sample = _with_stored_embedding(sample, np.ravel(embedding), job.options.teacher.embedding_dtype)
        if sample.drop:
            return sample
        shapes[sample] = _kept_shape(embedding, job)
    if sample.data is None or sample.format is None:
        raise UsageError(f"The sample {sample.key!r} is not encoded: put Encode before WriteShards.")
    if (
        job.found_teacher
        and (teacher := job.teacher)
        and (sample.columns.get(teacher.column) if teacher.column else sample.embedding) is None
    ):
        raise UsageError("The job has a teacher: put Embed(job.teacher) before WriteShards.")
    if len(sample.positions) > 1:
        raise UsageError("The job has several views of each sample: put Augment before WriteShards.")
    if sample.columns and (fault := annotation_fault(sample.columns, (sample.width, sample.height))):
        raise UsageError(f"In the sample {sample.key!r}, {fault}. Correct the step that changes it.")
    try:
        job.layout.check(sample)
    except UnfitImage as error:
        return sample.rejected(str(error))
    return sample


def _describe(records: list[Sample], shapes: dict[Sample, tuple[int, ...]], writer: RunWriter) -> None:
    """Tells the writer what they have beside their images."""
    writer.add_extras(
        _NO_EXTRAS
        if each.embedding is None and each.attributes is None and each.text is None
        else _extras(each, shapes.get(each, ()))
        for each in records
    )
    cells = chain.from_iterable(map(cells_of, filter(None, map(attrgetter("columns"), records))))
    writer.add_columns(map(itemgetter(0), cells))
    for sample in filter(attrgetter("repairs"), records):
        writer.add_repairs(sample.positions[0], sample.repairs)


def _pointers(records: list[Sample], images: list[bytes]) -> list[Origin | None]:
    """The origin of each, if its payload ends with those bytes and they are cheap to read again."""
    return [
        origin if origin and image and origin.data == image and _is_cheap(origin.path) else None
        for origin, image in zip(map(attrgetter("origin"), records), images, strict=True)
    ]


def _with_stored_embedding(sample: Sample, embedding: np.ndarray, dtype: str | None) -> Sample:
    dtype = dtype or ("float16" if embedding.dtype == np.float16 else "float32")
    with np.errstate(over="ignore"):
        stored = embedding.astype(np.dtype(dtype).newbyteorder("<"))
    if np.isfinite(stored).all():
        return sample.replace(embedding=stored)
    too_large = np.isfinite(embedding).all()
    return sample.rejected(f"its embedding is {f'too large for {dtype}' if too_large else 'not finite'}")


def _kept_shape(embedding: np.ndarray, job: Job) -> tuple[int, ...]:
    """A teacher's output keeps its shape, also through later jobs. Any other embedding is flattened."""
    if np.ndim(embedding) < 2:
        return ()
    earlier = (dataset.manifest.embedding for dataset in datasets(job.inputs))
    return embedding.shape if job.teacher or any(each and each.shape for each in earlier) else ()


def _extras(sample: Sample, shape: tuple[int, ...]) -> Extras:
    embedding, attributes = sample.embedding, sample.attributes
    return (
        0 if embedding is None else len(embedding),
        "" if embedding is None else embedding.dtype.name,
        0 if attributes is None else len(attributes),
        sample.text is not None,
        *shape,
    )
