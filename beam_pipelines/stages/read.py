"""Read: fetch the samples of a task from their source, and tell each what the plan gave it."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipelines.format.arrow import to_list, to_numpy
from beam_pipelines.format.column import IMAGE
from beam_pipelines.job.history import inherited_views
from beam_pipelines.job.job import Job
from beam_pipelines.job.protection import watched
from beam_pipelines.job.shared_paths import require_visible
from beam_pipelines.meaning.classes import NO_LABEL
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.sources.large_files import with_file_as_needed
from beam_pipelines.stages.batches import Mark, batches, in_turn, marked, no_mark
from beam_pipelines.stages.pages import entries_of, keys_of
from beam_pipelines.stages.paired import with_paired_images
from beam_pipelines.stages.plan.stretches import Stretch
from beam_pipelines.stages.plan.tasks import NOWHERE, VALUE, Task, first_positions, tasks_with
from beam_pipelines.stages.source_sizes import with_sides
from beam_pipelines.tables.annotations.check import checked
from beam_pipelines.tables.sheet import column
from beam_pipelines.tables.table import LANDMARKS, TEXT
from beam_pipelines.work.crashes import FATAL, crash_mark
from transforms.annotations import has_annotations
from transforms.formats.tiff_regions import LargeTiff
from transforms.sample import Sample

_STRAY = "no label, where the others of its split have one (give it a class, or use --no_labels)"


def pending_rows(task: Task) -> np.ndarray:
    return np.flatnonzero(first_positions(task.rows()) != NOWHERE)


def read_batches(
    task: Task | Stretch, job: Job, places: np.ndarray | None = None, unread: Any = None
) -> Iterator[list[Sample]]:
    """The samples at `places` in the task, or all that are pending. Those marked `unread` get no image."""
    if not job.work.is_open():
        return
    require_visible(job)
    if isinstance(task, Stretch):
        parts = list(task.parts())
    else:
        rows, places = task.rows(), pending_rows(task) if places is None else places
        parts = [(task, rows if len(places) == len(rows) else rows.take(places))]
    with crash_mark(job.work) as mark:
        readers = [_read_rows(own, job, rows, mark, unread) for own, rows in parts]
        if len(readers) == 1:
            yield from readers[0]
        else:  # The inputs of a stretch take turns.
            samples = heapq.merge(*map(chain.from_iterable, readers), key=attrgetter("positions"))
            yield from batches(samples, singly=job.reads_singly)


def read_chosen(job: Job, tasks: Sequence[Task], rows: np.ndarray) -> Iterator[Sample]:
    """A few samples of a saved plan, by their ascending `rows`."""
    for task, places in tasks_with(tasks, rows):
        yield from chain.from_iterable(_read_rows(task, job, task.rows().take(places), no_mark))


def remote_rows(job: Job, tasks: Sequence[Task], rows: np.ndarray) -> np.ndarray:
    """A mask of those of `rows` that would be fetched from the web."""
    is_remote = np.array([job.inputs[task.input].source.is_remote for task in tasks], bool)
    return is_remote[np.searchsorted([task.stop for task in tasks], rows, "right")]


def _read_rows(
    task: Task, job: Job, rows: pa.Table, mark: Mark, unread: Any = None
) -> Iterator[list[Sample]]:
    entries, firsts, given = entries_of(rows), first_positions(rows).tolist(), _given(rows)
    skipped = [False] * len(rows) if unread is None else unread.tolist()
    for at in [at for at, position in enumerate(firsts) if position in job.fatal]:
        entries[at] = entries[at]._replace(fault=FATAL)
    planned = _planned(rows, entries)
    # Beside an input with views, every record has one, so that one feature spec reads them all.
    has_views = max(inherited_views(job.inputs)) > 1
    has_strays = task.has_classes and NO_LABEL in to_numpy(rows["class"])
    own_images = [each.name for each in job.inputs[task.input].source.schema if each.kind == IMAGE]
    changes_all = given or has_views or has_strays or _finishes_all(task, job)

    def finished(sample: Sample, skip: bool, values: dict[str, Any] | None) -> Sample:
        sample = _finished(sample, task, job, values, own_images, is_read=not skip)
        if sample.view is None and has_views:
            sample.view = 0
        return sample.rejected(_STRAY) if has_strays and sample.label is None and not sample.drop else sample

    samples, start = in_turn(firsts, _samples(task, job, entries, skipped), mark), 0
    for batch in batches(samples, singly=job.reads_singly):
        for sample, its in zip(batch, planned, strict=False):
            sample.key, sample.label, sample.training, sample.positions, text = its
            sample.text = text or sample.text
        own, start = slice(start, start + len(batch)), start + len(batch)
        has_large = LargeTiff in map(type, map(attrgetter("data"), batch))
        if changes_all or has_large or any(map(attrgetter("columns"), batch)):
            yield from batches(map(finished, marked(batch, mark), skipped[own], given[own] or repeat(None)))
        else:
            yield batch


def _planned(rows: pa.Table, entries: list[Entry]) -> Iterator[tuple[Any, ...]]:
    """The key, the label, whether it is for training, the positions, and any caption of each."""
    is_renamed, positions = not rows["final_key"].equals(rows["key"]), to_numpy(rows["positions"])
    keys = keys_of(rows["final_key"]) if is_renamed else map(attrgetter("key"), entries)
    labels = [None if label == NO_LABEL else label for label in to_list(rows["class"])]
    views: Iterable[tuple[int, ...]] = zip(positions[:, 0].tolist())
    if positions.shape[1] > 1:
        views = (tuple(row if row[-1] != NOWHERE else row[:1]) for row in positions.tolist())
    return zip(
        keys, labels, to_list(rows["training"]), views, to_list(column(rows, VALUE + TEXT)), strict=True
    )


def _samples(task: Task, job: Job, entries: list[Entry], skipped: list[bool]) -> Iterator[Sample]:
    """A new one for each entry, which can be finished in place."""
    found = job.inputs[task.input]
    are_read = [entry.fault is None and not skip for entry, skip in zip(entries, skipped, strict=True)]
    readable = list(itertools.compress(entries, are_read))
    samples = watched(lambda: _fetch(found.source, task, readable) if readable else (), found, job)
    if found.from_python or task.has_faces:
        samples = map(Sample.replace, samples)
    if len(readable) == len(entries):
        return samples
    return (
        next(samples) if is_read else _unread(entry) for entry, is_read in zip(entries, are_read, strict=True)
    )


def _unread(entry: Entry) -> Sample:
    sample = Sample(entry.key)
    return sample if entry.fault is None else sample.rejected(entry.fault, may_pass=entry.fault == FATAL)


def _finishes_all(task: Task, job: Job) -> bool:
    """If not, `_finished` is only for samples with columns, given values or a large TIFF."""
    return bool(task.sides) or job.reads_regions or task.renumbering.attribute_ids is not None


def _finished(
    sample: Sample,
    task: Task,
    job: Job,
    given: dict[str, Any] | None,
    own_images: list[str],
    *,
    is_read: bool,
) -> Sample:
    """With what tables give it, its paired images, and its annotations checked."""
    if job.reads_regions or type(sample.data) is LargeTiff:
        sample = with_file_as_needed(sample, by_region=job.reads_regions)
    sample = task.renumbering.of_source(sample)
    if task.sides and is_read:
        sample = with_sides(sample, task.sides)
    if given:
        _fill(sample, given)
    if sample.columns:
        sample = with_paired_images(sample, own_images, job)
    if sample.columns and (has_annotations(sample.columns) or any(name[0] == "_" for name in sample.columns)):
        sample.keypoint_flips, sample.mask_fill = task.keypoint_flips, task.mask_fill
        sample = task.renumbering.finished(checked(sample, task.legends.get(task.input)))
    return sample


def _fetch(source: Source, task: Task, entries: list[Entry]) -> Iterator[Sample]:
    """A photo is read once for all its faces."""
    if not task.has_faces:
        return source.read(task.partition(), entries)
    photos = [list(faces) for _, faces in itertools.groupby(entries, lambda entry: entry[:4])]
    samples = source.read(task.partition(), [faces[0] for faces in photos])
    return (sample for faces, sample in zip(photos, samples, strict=True) for _ in faces)


def _given(rows: pa.Table) -> list[dict[str, Any]]:
    """For each row, what else tables give its sample. Empty if they give nothing."""
    names = (name for name in rows.column_names if name.startswith(VALUE) and name != VALUE + TEXT)
    values = {name[len(VALUE) :]: to_list(rows[name]) for name in names}
    if "attributes" in rows.column_names:
        values["_attributes"] = list(to_numpy(rows["attributes"]).copy())
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _fill(sample: Sample, given: dict[str, Any]) -> None:
    sample.attributes = given.pop("_attributes", sample.attributes)
    if LANDMARKS in given:
        points = given.pop(LANDMARKS)
        sample.landmarks = None if points is None else np.array(points, np.float32).reshape(5, 2)
    sample.columns = {**sample.columns, **{name: value for name, value in given.items() if value is not None}}
