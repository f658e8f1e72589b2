"""Between Read and the transforms: in an update, the samples whose fingerprints have not changed go
straight to a run, with their stored images.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.column import IMAGE
from beam_pipelines.format.record import Record
from beam_pipelines.job.job import Job
from beam_pipelines.reading.records import Records
from beam_pipelines.stages.batches import batches, one_by_one
from beam_pipelines.stages.fingerprints import Fingerprints
from beam_pipelines.stages.pieces import PieceWriter
from beam_pipelines.stages.plan.reusable import NO_RECORD, Reusable, reusable_path
from beam_pipelines.stages.plan.stretches import Stretch
from beam_pipelines.stages.plan.tasks import Task
from beam_pipelines.stages.read import pending_rows, read_batches
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.write import write_outcomes
from beam_pipelines.work.folder import load
from beam_pipelines.work.progress import count_progress
from transforms.annotations import is_annotation
from transforms.errors import BadImage
from transforms.keeping import copied, without_metadata
from transforms.paired import PairedImage, with_stored_images
from transforms.sample import Sample
from transforms.tiling import TILE_X, TILE_Y

Fetch = Callable[[Any], list[Record | None]]


def samples_to_convert(task: Task | Stretch, job: Job) -> Iterator[Sample]:
    return one_by_one(batches_to_convert(task, job), job.work)


def batches_to_convert(task: Task | Stretch, job: Job) -> Iterator[list[Sample]]:
    if not job.work.is_open():
        return
    if isinstance(task, Stretch) or not (update := _open_update(job)):
        yield from map(Fingerprints(job).take, read_batches(task, job))
    else:
        yield from batches(_changed(task, update, job), singly=job.reads_singly)


def _changed(task: Task, update: _Update, job: Job) -> Iterator[Sample]:
    """Writes the others."""
    writer = PieceWriter(job, kept=True) if job.may_multiply else RunWriter(job.work, kept=True)
    count = 0
    for sample, records in update.sort_out(task, fetching=True):
        if records is None:
            yield sample
            continue
        for number, record in enumerate(records):
            view = number if isinstance(records, list) else (record.view or 0) % len(sample.positions)
            kept = update.restored(sample, record, sample.positions[view])
            writer.write(kept) if isinstance(writer, PieceWriter) else write_outcomes([kept], writer, job)
        count += len(sample.positions)
    writer.finish() if isinstance(writer, PieceWriter) else writer.flush()
    count_progress(job.work, "Converting", count)


def foresee(task: Task, job: Job) -> None:
    """For --plan_only: leaves runs that say what an update would keep, and hold no records."""
    if update := _open_update(job):
        writers = [RunWriter(job.work), RunWriter(job.work, kept=True)]
        for sample, records in update.sort_out(task, fetching=False):
            views = [sample.replace(positions=(position,)) for position in sample.positions]
            writers[records is not None].add_records(views, [b""] * len(views), [b""] * len(views))
        for writer in writers:
            writer.flush()


class _Update:
    def __init__(self, job: Job, reusable: Reusable, stored: Records) -> None:
        self.reusable, self._job, self._stored, self._prints = reusable, job, stored, Fingerprints(job)
        made = reusable.manifest.job
        is_checked = made.versions == job.work.identity.versions and "--check" not in made.flags
        self._encoding = replace(job.encoding, check="structure") if is_checked else job.encoding

    def sort_out(self, task: Task, *, fetching: bool) -> Iterator[tuple[Sample, Iterable[Record] | None]]:
        """Each sample with the records that it keeps, in the order of its views, or None if it cannot."""
        pending = pending_rows(task)
        lines = self.reusable.read(task.start, task.stop)[pending]
        only_looks = self._job.inputs[task.input].source.is_remote and not fetching
        unread = lines["untouched"] | only_looks
        fetch: Fetch = self._fetch if fetching else lambda _: []
        fetched = storage.concurrently(fetch, lines, at=self._stored.root)
        for at, (sample, records) in enumerate(zip(self._read(task, pending, unread), fetched, strict=True)):
            line = lines[at]
            if task.sides and unread[at]:
                stored = next((each.columns for each in records or self._fetch(line) if each), {})
                if all(side in stored for side in task.sides):
                    sample = sample.with_columns(**{side: stored[side] for side in task.sides})
                elif not only_looks:
                    [sample], unread[at] = self._read(task, pending[at : at + 1]), False
            self._prints.take([sample], [int(line["fingerprints"][0, 0])] if line["untouched"] else None)
            kept = (
                self._pieces(sample, line, fetch) if line["pieces"][1] else self._kept(sample, line, records)
            )
            if kept is None and unread[at] and not only_looks:
                [sample] = self._prints.take(list(self._read(task, pending[at : at + 1])))
            yield sample, kept

    def restored(self, sample: Sample, record: Record, position: int) -> Sample:
        """One view of the sample, as the transforms and the teacher would give it."""
        names, teacher = ["format", "height", "width", "channels", "view"], self._job.teacher
        images = self._paired_images(record)
        columns = sample.columns | images
        if self._prints.is_opaque:
            names += ["key", "label", "text", "attributes", "embedding"]
            columns = record.columns | images
        elif self._prints.changes_pixels:
            columns |= {name: value for name, value in record.columns.items() if is_annotation(name, value)}
        if self._job.recipe.tile and not self._prints.is_opaque:
            names.append("key")
            columns |= {name: record.columns[name] for name in (TILE_X, TILE_Y)}
        if teacher and teacher.column:
            columns[teacher.column] = record.columns[teacher.column]
        elif teacher:
            names.append("embedding")
        return sample.replace(
            data=record.image,
            picture=None,
            columns=columns,
            positions=(position,),
            **{name: getattr(record, name) for name in names},
        )

    def _read(self, task: Task, places: np.ndarray, unread: Any = None) -> Iterator[Sample]:
        return one_by_one(read_batches(task, self._job, places, unread), self._job.work)

    def _paired_images(self, record: Record) -> dict[str, Any]:
        names = [column.name for column in self.reusable.manifest.schema if column.kind == IMAGE]
        return {name: PairedImage(record.columns[name]) for name in names if name in record.columns}

    def _kept(self, sample: Sample, line: np.void, records: list[Record | None]) -> list[Record] | None:
        """`records` are those of the line, None where one is damaged; or empty, if they were not fetched."""
        if sample.drop is not None:
            return None
        prints = zip(line["records"].tolist(), line["fingerprints"].tolist(), strict=True)
        wanted = list(sample.fingerprint[:2])
        same = [at for at, (index, its) in enumerate(prints) if index != NO_RECORD and its[:2] == wanted]
        kept = [record for at in same if records and (record := records[at])]
        if len(kept if records else same) != len(sample.positions):
            return None
        return sorted(kept, key=lambda record: record.view or 0)

    def _pieces(self, sample: Sample, line: np.void, fetch: Fetch) -> Iterable[Record] | None:
        """They may not fit in memory together, so they are read twice: to check them, and to keep them."""
        if sample.drop is not None or line["fingerprints"][0, :2].tolist() != list(sample.fingerprint[:2]):
            return None
        lines = self.reusable.pieces(*line["pieces"].tolist())

        def fetched() -> Iterator[Any]:
            return itertools.chain.from_iterable(storage.concurrently(fetch, lines, at=self._stored.root))

        return fetched() if all(fetched()) else None

    def _fetch(self, line: np.void) -> list[Record | None]:
        records: list[Record | None] = [None] * len(line["records"])
        for at, index in enumerate(line["records"].tolist()):
            if index == NO_RECORD or not line["fingerprints"][at, 0]:
                continue
            with contextlib.suppress(DamageError, FileNotFoundError):  # It is then converted again.
                if not (spool := self.reusable.spool):
                    records[at] = self._stored[index]
                elif line["spans"][at, 1]:
                    records[at] = pickle.loads(storage.read_range(spool, *line["spans"][at].tolist()))
        return [record if record and self._is_fit(record) else None for record in records]

    def _is_fit(self, record: Record) -> bool:
        """Whether this job would store it as it is. An earlier one may have left damage or metadata in it."""
        with contextlib.suppress(BadImage):
            is_bare = self._encoding.keep_metadata or without_metadata(record.columns) is record.columns
            images = self._paired_images(record)
            is_bare = is_bare and with_stored_images(images, self._encoding) == images
            return is_bare and copied(record.image, record.format, self._encoding) is record.image
        return False


def _open_update(job: Job) -> _Update | None:
    found = _open_earlier(reusable_path(job), job.options.run.output) if job.options.run.update else None
    return _Update(job, *found) if found else None


@functools.lru_cache(maxsize=1)
def _open_earlier(path: str, root: str) -> tuple[Reusable, Records] | None:
    """Once for each launch, whose name is in `path`. None if there was no dataset to update."""
    if not storage.exists(path):
        return None
    reusable: Reusable = load(path)
    return reusable, Records(root, reusable.manifest, reusable.manifest.splits)
