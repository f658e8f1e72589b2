"""All that tables say about the samples: label files, annotations, and the sources' own fields."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.job.inputs import annotation_tables, label_files
from beam_pipelines.job.job import Job
from beam_pipelines.job.updating import earlier_manifest
from beam_pipelines.stages.plan.census import Census, Coded, take_census
from beam_pipelines.stages.plan.classes import ranked
from beam_pipelines.stages.plan.column_file import ColumnFile, Conflict
from beam_pipelines.stages.plan.faces import Faces
from beam_pipelines.stages.plan.finding import find_samples
from beam_pipelines.stages.plan.joining import Join
from beam_pipelines.stages.plan.listed import Listed, label_by_pattern
from beam_pipelines.stages.plan.other_labels import label_by_folders, label_by_one_hot, own_classes
from beam_pipelines.stages.plan.splits import source_splits
from beam_pipelines.stages.scan import Page
from beam_pipelines.tables.joined import Joined
from beam_pipelines.tables.label_table import settle_types
from beam_pipelines.tables.own_fields import OwnAnnotations, annotation_titles, own_table
from beam_pipelines.tables.table import open_tables, require_columns
from beam_pipelines.wording import counted
from beam_pipelines.work.folder import load, save


@dataclass
class Labelling:
    """Takes the census, and joins the tables to it."""

    job: Job
    pages: list[str]
    """Replaced, with the census, where a photo has several faces."""

    def __post_init__(self) -> None:
        self._examples: dict[str, Any] = {}
        self.census: Census = take_census(map(self._noting_fields, self._loaded()))

    def join(self, missing: str) -> tuple[Listed, ColumnFile | None]:
        """`missing` is where to name the listed files that the input lacks."""
        job, notices = self.job, list[str]()
        tables = self._tables(notices)
        if tables:
            listed, file = self._join(tables, missing, notices)
        else:
            listed, file = Listed(), None
            storage.write(missing, b"")
        listed.notices[:0] = notices
        if job.options.labels.label_regex:
            label_by_pattern(listed, job.options.labels.label_regex, self._keys)
        return listed, file

    def _join(
        self, tables: Sequence[Joined], missing: str, notices: list[str]
    ) -> tuple[Listed, ColumnFile | None]:
        job, splits = self.job, self._splits()
        inputs = np.array([input for input, _ in self.census.splits.values], np.uint32)[
            self.census.splits.codes
        ]
        found = [find_samples(table, tables, self._keys, splits, inputs, notices) for table in tables]
        earlier = earlier_manifest(job.options)
        faces = Faces(len(self.census), tables, found)
        folder = job.work.folder if storage.is_local(job.work.folder) else None  # /tmp may be memory.
        with storage.publish(missing) as lacking, tempfile.TemporaryFile(dir=folder) as waiting:
            join = Join(tables, faces, lacking, waiting)
            for number in range(len(tables)):
                join.add(number, found.pop(0))
            try:
                listed, file = join.finish(
                    job.work.new_scratch("columns"), earlier.attribute_names if earlier else ()
                )
            except Conflict as error:
                key = next(itertools.islice(self._keys(), int(faces.photos[error.args[0]]), None))[1]
                raise UsageError(
                    f"{key} is listed twice, with different values of {error.args[1]}. Keep one row for "
                    "each image, or choose other --keep_columns."
                ) from None
        if faces:
            self._repeat(faces)
            photos = counted(int(np.count_nonzero(faces.counts > 1)), "photo")
            notices.append(
                f"Several rows give landmarks to {photos}. Each face is a sample: KEY, KEY#2 and so on."
            )
        options = job.options.labels
        if (
            not options.no_labels
            and not options.label_regex
            and (listed.labels or listed.attributes is not None)
        ):
            own = own_classes(self.census, self._splits(), job.inputs, options)
            label_by_one_hot(listed, own, options)
            label_by_folders(
                listed,
                own,
                self._splits(),
                job.inputs,
                asked=bool(options.label_file or options.label_column),
            )
        return listed, file

    def _tables(self, notices: list[str]) -> list[Joined]:
        job, options = self.job, self.job.options.labels
        cells = open_tables(label_files(job.inputs, options), options)
        stored = [column.name for found in job.inputs for column in found.source.schema]
        reserved = annotation_titles(self._examples)
        if titles := [title for title in self._examples if title not in reserved]:
            # Beside images in folders, such fields were never the splits.
            has_splits = any(split for _, split in self.census.splits.values) or any(
                found.split or found.source.labels_are_folders for found in job.inputs
            )
            cells.append(
                own_table(self._fields, titles, options, cells, stored=stored, has_splits=has_splits)
            )
        require_columns(cells, options, stored=stored)
        settle_types(cells)
        notices += [
            f"{table.name[0].upper() + table.name[1:] if table.is_own else table.name}: {roles}."
            for table in cells
            if (roles := table.columns.describe())
        ]
        annotations = annotation_tables(job.inputs, job.options, self._keys, ranked)
        return [*cells, *[OwnAnnotations(self._fields, reserved, ranked)] * bool(reserved), *annotations]

    def _repeat(self, faces: Faces) -> None:
        pages = []
        for page, first in zip(self._loaded(), self.census.page_starts.tolist(), strict=False):
            pages.append(self.job.work.new_scratch("page"))
            save(pages[-1], faces.repeat(page, first))
        self.pages = pages
        self.census = take_census(self._loaded())

    def _splits(self) -> Coded:
        return source_splits(self.census, [found.split for found in self.job.inputs], None)

    def _loaded(self) -> Iterator[Page]:
        return storage.concurrently(load, self.pages, at=self.job.work.folder)

    def _keys(self) -> Iterator[tuple[str, str]]:
        roots = [f"{found.path}/{found.source.key_wrapper}".rstrip("/") for found in self.job.inputs]
        for page in self._loaded():
            yield from zip(itertools.repeat(roots[page.input]), page.columns.keys)

    def _fields(self) -> Iterator[Mapping[str, Any] | None]:
        return itertools.chain.from_iterable(page.columns.fields for page in self._loaded())

    def _noting_fields(self, page: Page) -> Page:
        for fields in filter(None, page.columns.fields):
            self._examples.update(fields)
        return page
