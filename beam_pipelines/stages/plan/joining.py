"""The join: the rows of all tables, gathered by sample."""

from __future__ import annotations

import dataclasses
import itertools
import json
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import IO

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.schema import merge_schemas
from beam_pipelines.stages.plan.classes import ranked
from beam_pipelines.stages.plan.column_file import ColumnFile, ColumnWriter, Values
from beam_pipelines.stages.plan.faces import Faces
from beam_pipelines.stages.plan.gathering import Disagreement, Identifiers, Numbers, Repeated
from beam_pipelines.stages.plan.listed import Listed
from beam_pipelines.tables.joined import Joined, Row
from beam_pipelines.tables.label_table import Table
from beam_pipelines.tables.matching import MISSING, Spelling
from beam_pipelines.wording import counted

_ROWS_A_STEP = 1 << 11


class Join:
    """Tables of one kind continue each other, and a sample needs a row in each kind."""

    def __init__(
        self, tables: Sequence[Joined], faces: Faces, missing: IO[bytes], waiting: IO[bytes]
    ) -> None:
        """The key and reason of each listed file that the input lacks go to `missing`, as a line of JSON."""
        self._tables, self._faces, self._missing = tables, faces, missing
        samples = self._samples = len(faces.photos)
        self._names = list(dict.fromkeys(name for table in tables for name in table.attribute_names))
        self._labels, self._splits = Repeated(samples, "labels"), Repeated(samples, "splits")
        self._attributes = Numbers(samples, len(self._names), "attributes")
        self._landmarks = Numbers(samples, 10 * any(table.has_landmarks for table in tables), "landmarks")
        self._groups = Identifiers(samples, "groups")
        self._ids: dict[str, Identifiers] = defaultdict(lambda: Identifiers(samples))
        self._writer, self._tags = ColumnWriter(waiting), dict[str, int]()
        self._object_rows, self._object_labels = array("q"), array("q")
        self._seen: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(samples, bool))
        self._reported: set[int] = set()
        self._unused: list[Unused] = []

    def add(self, number: int, found: np.ndarray) -> None:
        """Takes in a table, given the photo of each of its rows."""
        table, kind = self._tables[number], _kinds(self._tables)[number]
        stream, seen, lacking = table.rows(), self._seen[kind], list[Row]()
        for start in range(0, len(found), _ROWS_A_STEP):
            photos = found[start : start + _ROWS_A_STEP]
            rows = list(itertools.islice(stream, len(photos)))
            absent = list(itertools.compress(rows, photos == MISSING))
            lacking = lacking or absent[:1]
            if table.strict:
                self._report_missing(table, absent)
            at, rows = self._faces.samples_of(table, photos, rows)
            seen[at] = True
            try:
                self._put(table, at, rows)
            except Disagreement as error:
                what, row = error.args[0], rows[error.args[1]]
                raise UsageError(
                    f"{table.path}, line {row.line}: {row.name or 'the sample'} is listed twice, with "
                    f"different {what}. Keep one row for each image"
                    + (
                        ". For several labels, give --label_separator; for boxes, --annotations."
                        if what == "labels"
                        else "."
                    )
                ) from None
        next(stream, None)  # So that it can finish what it says about itself.
        if lacking and not table.strict:
            count, name = int(np.count_nonzero(found == MISSING)), storage.basename(table.path)
            self._unused.append(Unused(f"imageless row of {name}", count, lacking[0].name))

    def finish(self, path: str, old_tags: Sequence[str]) -> tuple[Listed, ColumnFile | None]:
        """Writes the column file at `path`, if there is anything to put in it. `old_tags` come first."""
        tables, listed = self._tables, Listed(attribute_names=self._names, missing=len(self._reported))
        for kind, has_row in self._seen.items():
            alike = [table for table, its in zip(tables, _kinds(tables), strict=True) if its == kind]
            files = " or ".join(storage.basename(table.path) for table in alike)
            if all(table.default is None for table in alike):
                rule = f"having no row in {files}"
                listed.unlisted[rule] = listed.unlisted.get(rule, False) | ~has_row
                listed.label_rule = rule if kind == "labels" else listed.label_rule
            elif default := next((table.default for table in alike if table.default), None):
                self._writer.add(others := np.flatnonzero(~has_row).tolist(), Values(default))
                if others:
                    listed.notices.append(
                        f"Kept {counted(len(others), 'image')} without objects, for having no row in {files}."
                    )
        if any(table.has_labels for table in tables):
            listed.labels = self._labels.coded()
        if any(table.split or table.has_splits for table in tables):
            listed.splits = self._splits.coded()
        if any(table.has_groups for table in tables):
            listed.groups = self._groups.first_rows(self._faces.first_rows())
        elif self._faces:
            listed.groups = self._faces.first_rows()
        if self._object_rows:
            listed.object_labels = np.array(self._object_rows), np.array(self._object_labels)
        listed.id_columns = {title: ids.first_rows(-1) for title, ids in self._ids.items()}
        listed.attributes, listed.landmarks = self._attributes.filled(), self._landmarks.filled()
        self._describe(listed)
        file = self._writer.write(path, self._samples) if self._writer else None
        if count := self._writer.several_texts:
            listed.notices.append(f"Several rows give text to {counted(count, 'image')}. Each became a line.")
        if file and any(table.has_tags for table in tables):
            if self._names:
                raise UsageError(
                    "Lists of labels and columns of numbers would both be the attributes. "
                    "Give --attribute_columns none."
                )
            listed.attribute_names = list(dict.fromkeys([*old_tags, *ranked(self._tags)]))
            places = {name: place for place, name in enumerate(listed.attribute_names)}
            file = dataclasses.replace(
                file,
                attributes=len(places),
                tag_places=np.array([places[tag] for tag in self._tags], np.int32),
            )
        return listed, file

    def _put(self, table: Joined, at: np.ndarray, rows: list[Row]) -> None:
        self._labels.put(at, [row.label for row in rows])
        self._splits.put(at, [row.split for row in rows])
        places = [self._names.index(name) for name in table.attribute_names]
        self._attributes.put(at, places, [row.attributes for row in rows])
        self._landmarks.put(at, range(10 * table.has_landmarks), [row.landmarks for row in rows])
        if table.has_groups:
            self._groups.put(at, [row.group for row in rows])
        for place, title in enumerate(table.id_names):
            self._ids[title].put(at, [row.ids[place] for row in rows])
        for sample, row in zip(at.tolist(), rows, strict=True):
            if row.columns or row.text or table.has_tags:
                columns = {name: value for name, value in row.columns.items() if value is not None}
                tags = [self._tags.setdefault(tag, len(self._tags)) for tag in row.tags]
                self._writer.add([sample], Values(columns, row.text, tags))
                if (labels := columns.get("objects/label")) is not None:
                    self._object_rows.extend([sample] * len(labels))
                    self._object_labels.extend(map(int, labels))

    def _describe(self, listed: Listed) -> None:
        tables = self._tables
        listed.notices += [notice for table in tables for notice in table.notices]
        listed.unused = [*(unused for table in tables for unused in table.unused), *self._unused]
        listed.schema = merge_schemas(column for table in tables for column in table.schema)
        named = [table for table in tables if table.object_names]
        for table in named:
            if table.object_names != named[0].object_names:
                raise UsageError(f"{named[0].path} and {table.path} name the classes of objects differently.")
            listed.object_names = table.object_names
        labels = self._labels.coded().values
        names = [label for label in labels if isinstance(label, str)]
        if names and any(isinstance(label, int) for label in labels):  # One slip would renumber every class.
            listed.notices.append(
                f"Not all labels are integers ({names[0]!r} is not), so all were numbered as names."
            )
        left_out = np.any([np.zeros(self._samples, bool), *listed.unlisted.values()], axis=0)
        if blank := self._attributes.with_blanks(~left_out):
            listed.notices.append(
                f"Some attributes are blank in {counted(blank, 'sample')}, and are stored as NaN."
            )

    def _report_missing(self, table: Joined, rows: Iterable[Row]) -> None:
        reason, spelling = f"listed in {storage.basename(table.path)}, but not in the input", Spelling()
        for row in rows:
            if (name := hash(tuple(spelling.parts(row.name)))) not in self._reported:
                self._reported.add(name)
                self._missing.write(json.dumps([row.name, reason]).encode() + b"\n")


def _kinds(tables: Sequence[Joined]) -> list[Hashable]:
    """The only list of a split continues those of the others, even if it has no labels, as a test set's."""
    lists = [table for table in tables if table.split and isinstance(table, Table)]
    splits = [table.split for table in lists]
    fullest = max(lists, key=lambda table: (table.kind == "labels", table.split == "train"), default=None)
    return [
        fullest.kind if fullest and table in lists and splits.count(table.split) == 1 else table.kind
        for table in tables
    ]
