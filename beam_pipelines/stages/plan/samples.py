"""The one table between Scan and Read. It has a row for each sample, in storage order, and narrow columns."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.arrow import from_bytes, to_list, to_numpy, whole
from beam_pipelines.format.column import Column, MaskClasses, ObjectNames
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.format.forecast import Role
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.shuffling import first_equal, mix
from beam_pipelines.stages.pages import FIELD, keys_of
from beam_pipelines.tables.annotations.legend import Legend
from beam_pipelines.tables.class_map import ClassMap
from beam_pipelines.tables.sheet import LINE
from beam_pipelines.tables.spool import Spool
from beam_pipelines.tables.table import Table

_KEYS_A_STEP = 8192


@dataclass(frozen=True)
class Coded:
    """A column of repeated values: row i holds `values[codes[i]]`."""

    codes: np.ndarray
    values: list[Any]

    def where(self, wanted: Sequence[bool]) -> np.ndarray:
        """A mask of the rows, from one flag for each of `values`."""
        return np.array(wanted, bool)[self.codes]

    def among(self, rows: np.ndarray) -> list[Any]:
        return [self.values[code] for code in np.unique(self.codes[rows]).tolist()]


class Vocabulary:
    """Gives equal values one code, in any number of batches. None has the code 0."""

    def __init__(self) -> None:
        self.codes: dict[Hashable, int] = {None: 0}

    def code(self, value: Hashable) -> int:
        return self.codes.setdefault(value, len(self.codes))

    def encode(self, cells: Any, meaning: Callable[[Any], Hashable]) -> np.ndarray:
        """`meaning` gives the value of each distinct cell that is not null."""
        if cells.null_count == len(cells):
            return np.zeros(len(cells), np.uint32)
        coded = whole(cells).dictionary_encode()
        codes = [*(self.code(meaning(cell)) for cell in to_list(coded.dictionary)), 0]
        return np.array(codes, np.uint32)[to_numpy(coded.indices.fill_null(-1))]


@dataclass(frozen=True)
class Classes:
    count: int = 0
    names: list[str] = field(default_factory=list)
    named: bool = False
    """Whether the names are more than the ids spelled out."""


@dataclass
class Findings:
    """What the rules learn about the dataset as a whole. They add to it in place."""

    folder: str | None
    """Where rows wait on disk."""
    pages: list[str] = field(default_factory=list)
    page_starts: list[int] = field(default_factory=lambda: [0])
    """The number of each page's first entry, and then the number of all entries."""
    fields: dict[int, Spool] = field(default_factory=dict)
    """Each input's own fields."""
    wide: Spool | None = None
    """The captions, boxes and other values that tables give, with a row for each sample."""
    titles: list[list[str]] = field(default_factory=list)
    """For each input, the titles of its own columns and of the label files."""
    sides: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """For each input, which of its images' width and height are kept as columns."""
    awaits_sizes: bool = False
    """--where has kept some addresses only because their images have not been fetched."""
    faults: dict[int, str] = field(default_factory=dict)
    """By row, why a sample could not be read for --where. It becomes a reject."""
    missing: Spool | None = None
    """The key and reason of each listed file that the input lacks."""
    earlier: Any = None
    """In an update, the `Earlier` dataset."""
    recall: Any = None
    """In an update, the `Recall` of each sample."""
    decisions: Any = None
    """The `Decisions` that the dataset will remember. The next two go into them."""
    lists: dict[str, dict[str, str]] = field(default_factory=dict)
    source_object_ids: dict[str, int] = field(default_factory=dict)
    dangling_links: list[str] = field(default_factory=list)
    families: Any = None
    """The family of each row, as far as it is known. It is stored with the dataset."""
    is_partial: bool = False
    """A trial has only some of the samples."""
    required: dict[str, bool] = field(default_factory=dict)
    """The rules that need a row for each sample, with whether their tables stand in for labels."""
    class_map: ClassMap = field(default_factory=ClassMap)
    class_names: dict[int, Sequence[str] | None] = field(default_factory=dict)
    """For each input, the names of its integer labels."""
    tables: Sequence[Table] = ()
    """Those that were joined. The codes of tags and of objects' classes stand for a table and a label."""
    tag_names: dict[int | None, Sequence[str]] = field(default_factory=dict)
    """For each input, the tags that its packed files declare."""
    ids: dict[str, np.ndarray] = field(default_factory=dict)
    """For the wide columns of tags and of objects' classes, the id of each code."""
    attribute_names: list[str] = field(default_factory=list)
    attribute_places: dict[str, int] = field(default_factory=dict)
    """The place among those of each column of numbers, or -1."""
    attribute_ids: dict[int, list[int]] = field(default_factory=dict)
    """For each input that no table gives attributes, the place of each that it stores."""
    object_ids: dict[int, dict[int, int]] = field(default_factory=dict)
    """For each input, the new id of each class of objects that it stores under another."""
    object_names: ObjectNames | None = None
    keypoint_places: dict[int, list[int]] = field(default_factory=dict)
    """For each input whose stored keypoints move, the new place of each."""
    drops_object_masks: bool = False
    masks: MaskClasses = field(default_factory=MaskClasses)
    legends: dict[int, dict[str, Legend]] = field(default_factory=dict)
    """For each input, that of the masks below each folder."""
    schema: list[Column] = field(default_factory=list)
    roles: list[Role] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    filtered_by: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Samples:
    """The columns, in the order in which they come to be:

    key, key_hash, input, size, stamp, may_start, content, own_split and own_label are the scan's.
    picture is the content too, but the same for all faces of a photo.
    leader is the first row of a source's group, such as a pair. What befalls a leader befalls its group.
    filtered is 1 once a rule has left the sample out.
    split and label hold codes of `values`, and class holds the label's id.
    entry is the number of the sample's entry, where a photo has several faces.
    copy is a hash that equal images share, and group is shared by equal values of a group column.
    family is shared by the samples that must be in one split. Only a job that deals samples out has it.
    id is unique, and seeds every draw.
    """

    table: pa.Table
    findings: Findings
    seed: int
    values: Mapping[str, list[Any]] = field(default_factory=dict)
    classes: Classes = field(default_factory=Classes)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.table.column_names

    def __getitem__(self, name: str) -> np.ndarray:
        """A view that cannot be written to."""
        return to_numpy(self.table[name])

    def coded(self, name: str) -> Coded:
        return Coded(self[name], self.values[name])

    def with_columns(self, columns: Mapping[str, Any]) -> Samples:
        """A column that is None is removed."""
        kept = {name: self.table[name] for name in self.table.column_names}
        new = {
            name: column.codes if isinstance(column, Coded) else column for name, column in columns.items()
        }
        values = {name: column.values for name, column in columns.items() if isinstance(column, Coded)}
        table = pa.table({name: column for name, column in (kept | new).items() if column is not None})
        return replace(self, table=table, values={**self.values, **values})

    def key_batches(self) -> Iterator[list[str]]:
        keys = self.table["key"]
        return (keys_of(keys[start : start + _KEYS_A_STEP]) for start in range(0, len(self), _KEYS_A_STEP))

    def key(self, row: int) -> str:
        return keys_of(self.table["key"][int(row) : int(row) + 1])[0]

    @functools.cached_property
    def remaining(self) -> np.ndarray:
        return self["filtered"] == 0

    def leaders(self) -> np.ndarray:
        """The rows of the leaders that are left."""
        leads = self["leader"] == np.arange(len(self), dtype=np.uint32)
        return np.flatnonzero(self.remaining & leads).astype(np.uint32)

    def shuffled(self, purpose: str, rows: np.ndarray | None = None) -> np.ndarray:
        """`rows`, or else the leaders that are left, in an order unrelated to that for any other purpose."""
        rows = self.leaders() if rows is None else rows
        return rows[np.argsort(draw(self["id"][rows], self.seed, purpose))]

    def strata(self, rows: np.ndarray) -> np.ndarray:
        """A small number for the class of each of `rows`. Those without a class share a number too."""
        classes = self["class"][rows]
        return np.searchsorted(np.unique(classes), classes).astype(np.uint32)

    def without(self, rule: str, rows: np.ndarray) -> Samples:
        """Filters `rows`, given as numbers or as a mask, with their groups."""
        fallen, counts = np.zeros(len(self), bool), self.findings.filtered_by
        fallen[self["leader"][rows]] = True
        fallen = fallen[self["leader"]] & self.remaining
        if count := int(np.count_nonzero(fallen)):
            counts[rule] = counts.get(rule, 0) + count
        if count == np.count_nonzero(self.remaining):
            causes = "; ".join(f"{count:,} filtered by {rule}" for rule, count in counts.items())
            raise UsageError(f"No sample is left to write: {causes}.")
        return self.with_columns({"filtered": self["filtered"] | fallen})

    def require_classes(self, flag: str) -> None:
        if not np.any(self["class"][self.remaining] >= 0):
            raise UsageError(f"{flag} needs classes, and the samples have no labels.")


def draw(ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A uniform uint64 for each of `ids`. It is a hash, so it depends on neither NumPy nor other rows."""
    return mix(ids ^ hash_texts([f"{purpose} {seed}"]))


def load_pages(paths: Sequence[str]) -> Iterator[pa.Table]:
    return map(from_bytes, storage.concurrently(storage.read, paths, at=paths[0]))


def read_pages(pages: Sequence[tuple[int, str]], findings: Findings, seed: int) -> Samples:
    """The table of all that was scanned. `pages` has the input's number and the path of each page."""
    findings.pages = [path for _, path in pages]
    parts: dict[str, list[Any]] = defaultdict(list)
    labels, splits = Vocabulary(), Vocabulary()
    for (input, _), page in zip(pages, load_pages(findings.pages), strict=True):
        of_input: Callable[[Any], Hashable] = functools.partial(lambda *pair: pair, input)
        sizes, first = to_numpy(page["size"]), findings.page_starts[-1]
        own_split = splits.encode(page["split"], of_input)
        own_split[own_split == 0] = splits.code((input, None)) if page["split"].null_count else 0
        columns = {
            name: to_numpy(page[name]).copy()
            for name in ("key_hash", "may_start", "content")
            if name in page.column_names
        }
        columns |= {
            "key": pa.concat_arrays(page["key"].chunks),
            "input": np.full(len(page), input, np.uint16),
        }
        columns |= {
            "size": np.minimum(sizes, 2**31 - 1).astype(np.int32),
            "stamp": to_numpy(page["stamp_hash"]).copy(),
        }
        columns["own_label"] = labels.encode(page["label_id"], of_input) + labels.encode(
            page["label_name"], of_input
        )
        columns["own_split"] = own_split - 1
        if page["group"].null_count < len(page):
            rows = np.flatnonzero(to_numpy(page["group"].is_valid()))
            parts["groups"].append(
                (first + rows, mix(to_numpy(page["group"].drop_null())) + np.uint64(input))
            )
        if own := {name[len(FIELD) :]: page[name] for name in page.column_names if name.startswith(FIELD)}:
            spool = findings.fields.get(input) or findings.fields.setdefault(input, Spool(findings.folder))
            spool.append(pa.table(own | {LINE: np.arange(first, first + len(page))}))
        findings.page_starts.append(first + len(page))
        for name, column in columns.items():
            parts[name].append(column)
    count = findings.page_starts[-1]
    table = {"key": pa.chunked_array(parts.pop("key")), "leader": _leaders(count, parts.pop("groups", ()))}
    table |= {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    table |= {"picture": table["content"]} if "content" in table else {}
    values = {"own_label": [(0, None), *list(labels.codes)[1:]], "own_split": list(splits.codes)[1:]}
    return Samples(pa.table(table | {"filtered": np.zeros(count, np.uint8)}), findings, seed, values)


def _leaders(count: int, groups: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    leaders = np.arange(count, dtype=np.uint32)
    if groups:
        rows, hashes = map(np.concatenate, zip(*groups, strict=True))
        leaders[rows] = rows[first_equal(hashes)]
    return leaders


def look_up(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each of `wanted`, the place of its first equal in `among`, or -1."""
    if not len(among):
        return np.full(len(wanted), -1)
    values, firsts = np.unique(among, return_index=True)
    at = np.minimum(np.searchsorted(values, wanted), len(values) - 1)
    return np.where(values[at] == wanted, firsts[at], -1)
