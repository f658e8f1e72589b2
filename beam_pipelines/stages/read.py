"""Read: fetch the samples of a task from their source, and tell each what the plan gave it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from beam_pipelines.format.splits import is_training
from beam_pipelines.job.history import inherited_views
from beam_pipelines.job.job import Job
from beam_pipelines.job.protection import watched
from beam_pipelines.job.shared_paths import require_visible
from beam_pipelines.sources.base import Entry, Source
from beam_pipelines.stages.plan.classes import NO_LABEL
from beam_pipelines.stages.plan.column_file import Values
from beam_pipelines.stages.plan.tasks import NOWHERE, KeyFinder, RowFile, Task
from beam_pipelines.stages.scan import Page
from beam_pipelines.tables.annotations.check import checked
from beam_pipelines.work.crashes import FATAL, crash_mark
from beam_pipelines.work.folder import load
from transforms.annotations import has_annotations
from transforms.sample import Sample

_STRAY = "no label, where the others of its split have one (give it a class, or use --no_labels)"


def read_samples(task: Task, job: Job, unread: np.ndarray | None = None) -> Iterator[Sample]:
    """`unread` marks the task's rows whose images are not needed. They get all else."""
    if not job.work.is_open():
        return
    require_visible(job)
    page = _load_page(task.page)
    rows = task.rows.read(task.first_row + task.start, task.first_row + task.stop)
    positions = rows["positions"][:, 0]
    wanted = positions != NOWHERE
    samples = _read_rows(job, page, task.start, task.rows, task.first_row + task.start, rows, wanted, unread)
    with crash_mark(job.work) as mark:
        for position in positions[wanted].tolist():
            mark(position)
            yield next(samples)


def read_chosen(job: Job, finder: KeyFinder, rows: np.ndarray) -> Iterator[Sample]:
    """A few samples of a saved plan, by their ascending `rows`."""
    for number in np.unique(np.searchsorted(finder.page_starts, rows, side="right") - 1).tolist():
        first, stop = finder.page_starts[number : number + 2].tolist()
        page, wanted = load(finder.pages[number]), np.isin(np.arange(first, stop), rows)
        yield from _read_rows(job, page, 0, finder.rows, first, finder.rows.read(first, stop), wanted)


@functools.lru_cache(maxsize=1)
def _load_page(path: str) -> Page:
    """Tasks come in order, and many share a page. No name is ever used for two pages."""
    return load(path)


def _read_rows(
    job: Job,
    page: Page,
    start: int,
    file: RowFile,
    first: int,
    rows: np.ndarray,
    wanted: np.ndarray,
    unread: np.ndarray | None = None,
) -> Iterator[Sample]:
    """The `wanted` among `rows`, which start at `first` in the row file, and at `start` in the page."""
    entries = list(itertools.compress(page.entries(start, start + len(rows)), wanted.tolist()))
    fatal = np.isin(rows["positions"][wanted, 0], list(job.fatal))
    for number in np.flatnonzero(fatal).tolist():
        entries[number] = entries[number]._replace(fault=FATAL)
    skipped = [False] * len(entries) if unread is None else unread[wanted].tolist()
    readable = [
        entry for entry, skip in zip(entries, skipped, strict=True) if entry.fault is None and not skip
    ]
    found = job.inputs[page.input]
    samples = watched(lambda: _fetch(found.source, page, readable, file) if readable else (), found, job)
    joined = file.columns and itertools.compress(file.columns.read(first, first + len(rows)), wanted.tolist())
    flips = file.keypoint_flips or (found.source.object_names.flips if found.source.object_names else ())
    training, rows = [is_training(split) for split in file.splits], rows[wanted]
    # Beside an input with views, every record has one, so that one feature spec reads them all.
    only_view = 0 if max(inherited_views(job.inputs)) > 1 else None
    # Our own sources make a new sample for each entry, which can be finished in place.
    is_shared, naming, number = found.from_python or file.has_faces, file.naming, page.input
    columns = (rows[name].tolist() for name in ("label", "split", "repeat", "positions"))
    for entry, skip, listed, label, split, repeat, positions in zip(
        entries, skipped, _listed(rows), *columns, strict=True
    ):
        if entry.fault is None:
            sample = Sample(entry.key) if skip else next(samples)
        else:
            sample = Sample(entry.key).rejected(entry.fault, may_pass=entry.fault == FATAL)
        if is_shared or listed:
            sample = sample.replace(**listed)
        if joined:
            sample = _with_values(sample, next(joined), file)
        if sample.columns and (
            has_annotations(sample.columns) or any(name[0] == "_" for name in sample.columns)
        ):
            sample = checked(sample.replace(keypoint_flips=flips))
        if label == NO_LABEL:
            label = None
            if file.labelled and sample.drop is None:
                sample = sample.rejected(_STRAY)
        if sample.view is None:
            sample.view = only_view
        else:
            repeat = 0  # Stored views of one image share its key.
        sample.key = naming.key(number, entry.split, entry.key, repeat)
        sample.label, sample.training = label, training[split]
        sample.positions = tuple(positions if positions[-1] != NOWHERE else positions[:1])
        yield sample


def _fetch(source: Source, page: Page, entries: list[Entry], file: RowFile) -> Iterator[Sample]:
    """A photo is read once for all its faces."""
    if not file.has_faces:
        return source.read(page.partition, entries)
    photos = [list(faces) for _, faces in itertools.groupby(entries, lambda entry: entry[:4])]
    samples = source.read(page.partition, [faces[0] for faces in photos])
    return (sample for faces, sample in zip(photos, samples, strict=True) for _ in faces)


def _with_values(sample: Sample, values: Values, file: RowFile) -> Sample:
    sample = sample.replace(columns={**sample.columns, **values.columns}, text=values.text or sample.text)
    if file.columns and file.columns.tag_places is not None:
        sample.attributes = np.zeros(file.columns.attributes, np.float32)
        sample.attributes[file.columns.tag_places[list(values.tags)]] = 1
    return sample


def _listed(rows: np.ndarray) -> list[dict[str, np.ndarray | None]]:
    """For each row, the fields of its sample that label files give."""
    if not (names := {"attributes", "landmarks"}.intersection(rows.dtype.names or ())):
        return [{}] * len(rows)
    fields: list[dict[str, np.ndarray | None]] = [{} for _ in range(len(rows))]
    if "attributes" in names:
        for given, attributes in zip(fields, rows["attributes"].copy(), strict=True):
            given["attributes"] = attributes
    if "landmarks" in names:
        for given, points in zip(fields, rows["landmarks"].copy(), strict=True):
            given["landmarks"] = None if np.isnan(points).any() else points.reshape(5, 2)
    return fields
