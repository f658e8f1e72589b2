"""Every table's rows go to their samples. Narrow columns join the table, and wide ones stay on disk."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipelines.errors import UsageError
from beam_pipelines.format.arrow import described, lengths_of, lists, texts, to_list, to_numpy
from beam_pipelines.format.column import Column
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.shuffling import first_equal, rank_in_groups
from beam_pipelines.job.job import Job
from beam_pipelines.meaning.boxes import INSTANCES_FILE, MASK_FILE, OUTLINES, find_box_columns
from beam_pipelines.meaning.classes import as_label, as_name
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.archives.store import plain_path
from beam_pipelines.stages.plan.gather import ORDER, SAMPLE, Disagreement, gather
from beam_pipelines.stages.plan.object_columns import meet_keypoints, settle_object_masks
from beam_pipelines.stages.plan.reach import out_of_reach
from beam_pipelines.stages.plan.row_samples import finder_for, keys_with_roots
from beam_pipelines.stages.plan.samples import Coded, Samples, Vocabulary
from beam_pipelines.stages.plan.splits import with_listed_splits
from beam_pipelines.stages.plan.tables import read_tables
from beam_pipelines.stages.plan.unannotated import Unlisted, has_boxes, sort_out
from beam_pipelines.tables.annotations.base import object_columns
from beam_pipelines.tables.annotations.choice import choice_of
from beam_pipelines.tables.annotations.formats import has_objects
from beam_pipelines.tables.asked import ASKED
from beam_pipelines.tables.matching import MISSING, Keys, Spelling
from beam_pipelines.tables.sheet import LINE, ROWS_A_BATCH, batch_of, column
from beam_pipelines.tables.spool import Spool
from beam_pipelines.tables.table import (
    ATTRIBUTE,
    FOUND_LABEL,
    GROUP,
    ID,
    LABEL,
    NAME,
    OWN_LABEL,
    SPLIT,
    TAGS,
    TEXT,
    Table,
)
from beam_pipelines.wording import counted, first_of
from transforms.annotations import LABEL as OBJECT_LABEL
from transforms.annotations import MASK, OBJECT_MASKS
from transforms.paired import PAIRED_FILE

_MEANINGS: dict[str, Callable[[Any], Hashable]] = {
    LABEL: as_label,
    FOUND_LABEL: as_label,
    OWN_LABEL: as_name,
    SPLIT: str,
    TAGS: as_label,
    OBJECT_LABEL: as_label,
}
"""The columns that are held as codes, with what a text in each means."""
_MADE_LATER = {
    MASK_FILE: Column(MASK, "bytes"),
    OUTLINES: Column(OBJECT_MASKS, "bytes", (-1,)),
    INSTANCES_FILE: Column(OBJECT_MASKS, "bytes", (-1,)),
    OBJECT_LABEL: Column(OBJECT_LABEL, "int64", (-1,)),
}
_TABLE_SHIFT = 40


def join_tables(samples: Samples, job: Job) -> Samples:
    keys, findings = keys_with_roots(samples, job), samples.findings
    tables = read_tables(samples, job)
    findings.tables = tables
    meet_keypoints(findings, job)
    settle_object_masks(findings, job)
    if not tables and not any(map(has_boxes, job.inputs)):
        return samples
    join, narrow = _Join(samples, job, keys, tables), defaultdict(list)
    names = dict.fromkeys(
        name for table in tables for name in (*table.rows.types, *[SPLIT] * bool(table.split))
    )
    wanted = [
        SAMPLE,
        *(n for n in names if n in (LABEL, OWN_LABEL, FOUND_LABEL, SPLIT, GROUP) or n.startswith(ID)),
    ]
    findings.wide = Spool(findings.folder)
    try:
        for rows in gather(
            join.rows(), len(samples), sum(table.rows.bytes for table in tables), findings.folder
        ):
            for name in wanted:
                cells = column(rows, name).cast(
                    pa.uint64() if name == GROUP or name.startswith(ID) else pa.uint32()
                )
                narrow[name].append(to_numpy(cells.fill_null(0)).copy())
            findings.wide.append(
                rows.drop_columns([name for name in wanted[1:] if name in rows.column_names])
            )
    except Disagreement as error:
        raise _listed_twice(tables, samples, *error.args) from None
    columns: dict[str, Any] = {name: np.concatenate(narrow.pop(name)) for name in wanted}
    samples = samples.with_columns(join.requirements())
    if join.unlisted.dropped.any():
        samples = samples.without("--unannotated", join.unlisted.dropped)
    samples = _with_faces(samples, columns.pop(SAMPLE))
    if GROUP in columns:
        columns["group_hash"] = columns[GROUP]
        alone = np.arange(len(samples))
        columns["group"] = np.where(columns[GROUP] == 0, alone, first_equal(columns.pop(GROUP))).astype(
            np.uint32
        )
    values = {name: list(vocabulary.codes) for name, vocabulary in join.vocabularies.items()}
    samples = replace(samples.with_columns(columns), values={**samples.values, **values})
    _describe(tables, samples)
    return (
        with_listed_splits(samples, Coded(columns[SPLIT], values[SPLIT]), job)
        if SPLIT in columns
        else samples
    )


class _Join:
    def __init__(self, samples: Samples, job: Job, keys: Keys, tables: Sequence[Table]) -> None:
        self.samples, self.job, self.keys, self.tables = samples, job, keys, tables
        self.vocabularies = {name: Vocabulary() for name in _MEANINGS}
        self.owners: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(len(samples), np.uint16))
        """For each kind of table, the number from 1 of the one that lists each sample."""
        self.unlisted: Unlisted
        self.is_served: dict[Hashable, np.ndarray] = {}
        """For each kind, whether a sample has a row or needs none. Both are known once all rows are read."""
        self.reported: set[int] = set()
        self.missing = samples.findings.missing = Spool(samples.findings.folder)

    def rows(self) -> Iterator[pa.Table]:
        inputs = self.samples["input"]
        for number, table in enumerate(self.tables):
            find, absent = finder_for(table, self.samples, self.job, self.keys), Unused("", 0, "")
            for name in table.class_names:
                self.vocabularies[FOUND_LABEL].code(as_label(name))
            for batch in table.rows:
                if (is_missing := (found := find(batch)) == MISSING).any() and table.has(NAME):
                    names = to_list(batch[NAME].filter(is_missing))
                    absent = Unused(
                        f"imageless row of {table.name}",
                        absent.count + len(names),
                        absent.example or names[0],
                    )
                    self._report(table, names)
                if len(found := found[~is_missing]):
                    self._own(table, number + 1, found)
                    table.joined_inputs.update(np.unique(inputs[found]).tolist())
                    yield self._coded(
                        table, batch.filter(~is_missing) if is_missing.any() else batch, found, number
                    )
            table.unused += [absent] if absent.count and not table.is_strict else []
        for kind, alike in self._kinds().items():
            has_row = self.owners[kind] > 0
            self.is_served[kind] = has_row | out_of_reach(self.samples, self.job, alike, has_row)
            if alike[0].part and alike[0].default:
                yield from self._repeated(alike[0].default, np.flatnonzero(~self.is_served[kind]))
        yield from self._defaults()

    def requirements(self) -> dict[str, np.ndarray]:
        """By the name of its rule, a column that is 1 where a sample has a row in a kind of table."""
        columns: dict[str, np.ndarray] = {}
        for kind, alike in self._kinds().items():
            has_row = self.is_served[kind]
            if kind == "objects":
                has_row |= np.any(self.unlisted, axis=0)
            if strict := [table for table in alike if not table.default]:
                rule = f"having no row in {' or '.join(table.name for table in strict)}"
                columns[rule] = columns.get(rule, 1) & has_row.astype(np.uint8)
                gives = {name for table in alike for name in table.rows.types}
                is_labels = (
                    kind == "labels" or TEXT in gives or any(name.startswith(ATTRIBUTE) for name in gives)
                )
                self.samples.findings.required[rule] = is_labels
        return columns

    def _kinds(self) -> dict[Hashable, list[Table]]:
        kinds = dict.fromkeys(table.kind for table in self.tables if table.kind is not None)
        return {kind: [table for table in self.tables if table.kind == kind] for kind in kinds}

    def _own(self, table: Table, number: int, found: np.ndarray) -> None:
        if table.kind is None:
            return
        owners = self.owners[table.kind]
        if table.kind == "objects" and len(shared := found[~np.isin(owners[found], (0, number))]):
            raise _rivals(self.tables[owners[shared[0]] - 1], table, self.samples.key(shared[0]), self.job)
        if table.part and len(shared := found[~np.isin(owners[found], (0, number))]):
            first, key = self.tables[owners[shared[0]] - 1], self.samples.key(shared[0])
            raise UsageError(
                f"{first.path} and {table.path} both have a {table.part} for {key}. Give only one."
            )
        owners[found] = number

    def _coded(self, table: Table, batch: pa.Table, found: np.ndarray, number: int) -> pa.Table:
        columns = {name: column(batch, name) for name in batch.column_names if name not in (NAME, LINE)}
        if table.split and SPLIT not in columns:
            columns[SPLIT] = pa.repeat(table.split, len(batch))
        for name in columns.keys() & _MEANINGS.keys():
            is_list = pa.types.is_list((cells := columns[name]).type)
            items = cells.flatten() if is_list else cells
            meaning = _MEANINGS[name] if items.type == pa.string() else int
            if name in (TAGS, OBJECT_LABEL):  # Each table has ids of its own.
                meaning = functools.partial(_of_table, number, meaning)
            codes = self.vocabularies[name].encode(items, meaning)
            if is_list:
                columns[name] = lists(pa.array(codes), lengths_of(cells), to_numpy(cells.is_null()))
            else:
                columns[name] = pa.array(codes, mask=codes == 0)
        return pa.table(columns | {SAMPLE: found, ORDER: number << _TABLE_SHIFT | to_numpy(batch[LINE])})

    def _defaults(self) -> Iterator[pa.Table]:
        """Most formats say nothing of an image without objects. Such an image gets empty lists."""
        self.unlisted = sort_out(
            self.samples, self.job, self.tables, self.owners["objects"], self.owners["list"]
        )
        rows, alike = np.flatnonzero(self.unlisted.empty), self._kinds().get("objects", [])
        silent = [table for table in alike if table.default]
        default = (silent and silent[0].default) or pa.table(batch_of([object_columns([], [])]))
        yield from self._repeated(default, rows)
        if len(rows) and silent:
            files = " or ".join(table.name for table in silent)
            silent[0].notices.append(
                f"Kept {counted(len(rows), 'image')} without objects, for having no row in {files}."
            )

    def _repeated(self, row: pa.Table, samples: np.ndarray) -> Iterator[pa.Table]:
        for some in (samples[start : start + ROWS_A_BATCH] for start in range(0, len(samples), ROWS_A_BATCH)):
            batch = row.take(0 * some).append_column(LINE, pa.array(some))
            yield self._coded(Table("", Spool(None)), batch, some, 0)

    def _report(self, table: Table, names: list[str]) -> None:
        if table.is_strict and not self.samples.findings.is_partial:
            spelled = {hash(plain): name for plain, name in zip(Spelling().spell(names), names, strict=True)}
            new = [name for plain, name in spelled.items() if plain not in self.reported]
            self.reported.update(spelled)
            reason = f"listed in {table.name}, but not in the input"
            self.missing.append(pa.table({"key": texts(new), "reason": texts([reason] * len(new))}))


def _of_table(table: int, meaning: Callable[[Any], Hashable], cell: Any) -> Hashable:
    return table, meaning(cell)


def _with_faces(samples: Samples, photos: np.ndarray) -> Samples:
    """Several rows of landmarks for one photo give a sample for each face. They stay in one split."""
    if len(photos) == len(samples):
        return samples
    face, firsts, leaders = rank_in_groups(photos), np.unique(photos, return_index=True)[1], samples["leader"]
    is_grouped = (np.bincount(leaders)[leaders] > 1)[photos]
    samples = replace(samples, table=samples.table.take(photos))
    columns = {"entry": photos, "may_start": samples["may_start"] & (face == 0)}
    columns["leader"] = np.where(is_grouped, firsts[leaders[photos]], np.arange(len(photos))).astype(
        np.uint32
    )
    if "content" in samples:  # Two faces are no copies of each other, but the second faces of two copies are.
        columns["content"] = samples["content"] * (2 * face + 1).astype(np.uint64)
    count = counted(int(np.count_nonzero(face == 1)), "photo")
    samples.findings.notices.append(
        f"Several rows give landmarks to {count}. Each face is a sample: KEY, KEY#2 and so on."
    )
    return samples.with_columns(columns)


def _describe(tables: Sequence[Table], samples: Samples) -> None:
    findings = samples.findings
    for table in tables:
        findings.roles += table.roles
        findings.unused += table.unused
        if roles := "; ".join(f"{role.role} from {first_of(role.columns, 3)}" for role in table.roles):
            findings.notices.append(f"In {table.name}: {roles}.")
        findings.notices += table.notices
        types = table.rows.types
        for name in sorted(types) if table.object_names else types:
            if name in _MADE_LATER:
                findings.schema += [_MADE_LATER[name]] * (types[name] != {pa.null()})
            elif name.startswith(PAIRED_FILE):
                findings.schema.append(Column(table.part, "image"))
            elif name[0] not in "_\0":
                findings.schema += [described(name, type) for type in types[name] if "null" not in str(type)]
    names = [label for label in samples.values[LABEL] if isinstance(label, str)]
    if 0 < len(names) < len(samples.values[LABEL]) - 1:
        findings.notices.append(
            f"Not all labels are integers ({names[0]!r} is not), so all were numbered as names."
        )


def _rivals(first: Table, second: Table, key: str, job: Job) -> UsageError:
    problem = f"{first.path} and {second.path} both list the objects of {key}."
    if job.options.annotations.annotations:
        return UsageError(f"{problem} Give --annotations only one of them.")
    found = [one for input in job.inputs for one in input.annotations if has_objects(one.format)]
    kept = ([one for one in found if plain_path(one.path) != table.path] for table in (second, first))
    return question(problem, map(choice_of, kept))


def _listed_twice(
    tables: Sequence[Table], samples: Samples, name: str, sample: int, order: int
) -> UsageError:
    table, line = tables[order >> _TABLE_SHIFT], order % (1 << _TABLE_SHIFT)
    what = (
        f"values of {name.removeprefix(ATTRIBUTE)}"
        if name.startswith(ATTRIBUTE) or name[0] != "_"
        else f"{name.split()[-1].strip('_')}s"
    )
    what = f"values of {name.removeprefix(ASKED)}" if name.startswith(ASKED) else what
    problem = f"{table.path}, line {line}: {samples.key(sample)} is listed twice, with different {what}."
    if find_box_columns([title for role in table.roles for title in role.columns]):
        return UsageError(f"{problem} It lists boxes, so give it as --annotations and not as --label_file.")
    others = [choice("--label_separator", "|", gives="an image has all the labels of its rows")] * (
        name == LABEL
    )
    return question(f"{problem} Keep one row for each image.", others)
