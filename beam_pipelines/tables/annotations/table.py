"""Annotations of any format as tables for the plan to join, with one numbering of the objects' classes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.format.schema import cells_of
from beam_pipelines.tables.annotations.base import Found, Parsed, read_lines
from beam_pipelines.tables.annotations.boxes import read_boxes
from beam_pipelines.tables.annotations.check import INSTANCES_FILE, MASK_FILE, OUTLINES
from beam_pipelines.tables.annotations.choice import OBJECT_FORMATS, plain_path
from beam_pipelines.tables.annotations.coco import read_captions, read_coco
from beam_pipelines.tables.annotations.mask_folders import read_masks, stems
from beam_pipelines.tables.annotations.voc import read_voc
from beam_pipelines.tables.annotations.yolo import read_yolo
from beam_pipelines.tables.cells import without_extension
from beam_pipelines.tables.joined import Joined, Row
from beam_pipelines.tables.matching import Keys
from transforms.annotations import LABEL, MASK, OBJECT_MASKS

_MADE_LATER = {
    MASK_FILE: Column(MASK, "bytes"),
    OUTLINES: Column(OBJECT_MASKS, "bytes", (-1,)),
    INSTANCES_FILE: Column(OBJECT_MASKS, "bytes", (-1,)),
}


class AnnotationTable(Joined):
    """Holds all its rows, as arrays. `key_of` turns a name in the file into the key of its image."""

    def __init__(self, found: Found, parsed: Parsed, key_of: Callable[[str], str]) -> None:
        self.found, self.parsed, self._key_of = found, parsed, key_of
        self.path, self.split, self.has_splits = plain_path(found.path), found.split, bool(parsed.splits)
        self.kind = "objects" if found.format in OBJECT_FORMATS else found.format
        # COCO lists the images without objects too. The other formats say nothing of them.
        self.default = None if found.format == "coco" else parsed.empty
        self.strict = found.format not in ("voc", "yolo", "masks")
        self.notices, self.unused = parsed.notices, parsed.unused

    def names(self) -> Iterator[str]:
        return map(self._key_of, self.parsed.images)

    def rows(self) -> Iterator[Row]:
        for line, (name, columns) in enumerate(self.parsed.images.items(), 1):
            text = next(iter(columns.get("captions") or ()), None)
            yield Row(
                line,
                self._key_of(name),
                split=self.parsed.splits.get(name, self.split),
                columns=columns,
                text=text,
            )


def parse(found: Found, keys: Keys, *, outlines: bool, box_format: str | None) -> Parsed:
    readers: dict[str, Callable[[], Parsed]] = {
        "coco": lambda: read_coco(found, outlines),
        "captions": lambda: read_captions(found),
        "voc": lambda: read_voc(found),
        "yolo": lambda: read_yolo(found, outlines),
        "boxes": lambda: read_boxes(found, box_format),
        "masks": lambda: read_masks(found, (key for _, key in keys())),
        "list": lambda: Parsed({name: {} for name in _listed(found)}),
    }
    parsed = readers[found.format]()
    if found.format in ("voc", "yolo") and parsed.images:
        images = stems(key for _, key in keys())
        if images.isdisjoint(stems(parsed.images)):
            raise UsageError(
                f"No file in {plain_path(found.path)} is named like an image: it has {min(parsed.images)!r}, "
                f"and the input {min(images)!r}. Rename them, or give --annotations none."
            )
    return parsed


def settle(tables: Sequence[AnnotationTable], ranked: Callable[[set[str]], list[str]]) -> None:
    """Numbers the classes across all tables, and gives each its schema."""
    with_objects = [table for table in tables if table.kind == "objects"]
    _refuse_overlaps(with_objects)
    ids, classes = _number_classes(with_objects, ranked)
    names = ObjectNames(classes, *_keypoints(with_objects))
    for table in tables:
        every = [*table.parsed.images.values(), table.parsed.empty or {}]
        for columns in every:
            if LABEL in columns:
                columns[LABEL] = np.array([ids[label] for label in columns[LABEL]], np.int64)
        examples = {name: value for columns in every for name, value in columns.items() if value is not None}
        public = {name: value for name, value in examples.items() if not name.startswith("_")}
        table.schema = [column for column, _ in cells_of(public)]
        table.schema += [column for name, column in _MADE_LATER.items() if name in examples]
        table.object_names = names if table in with_objects else None
    if names.keypoints and not names.flips:
        with_objects[0].parsed.notices.append(
            "Nothing says which keypoints are left and right (their names, or flip_idx in a .yaml), "
            "so a flip will not swap them."
        )


def _listed(found: Found) -> Iterator[str]:
    """VOC's lists may have a number after each name. YOLO's have paths."""
    for line in read_lines(found.path):
        yield re.sub(r"\s+-?[01]$", "", line).replace("\\", "/") if found.images else line


def _refuse_overlaps(tables: Sequence[AnnotationTable]) -> None:
    owners: dict[Any, AnnotationTable] = {}
    for table in tables if len(tables) > 1 else ():
        for name in table.names():
            first = owners.setdefault((table.input, table.split, without_extension(name)), table)
            if first is not table:
                raise UsageError(
                    f"{first.path} and {table.path} both list the objects of {name}. "
                    "Give --annotations only one of them."
                )


def _number_classes(
    tables: Sequence[AnnotationTable], ranked: Callable[[set[str]], list[str]]
) -> tuple[dict[int | str, int], dict[int, str]]:
    """The id of each label, and the name of each id. Ids keep their values, and new names follow them."""
    classes: dict[int, str] = {}
    for table in tables:
        for id, name in table.parsed.classes.items():
            if classes.setdefault(id, name) != name:
                first = next(other for other in tables if id in other.parsed.classes)
                raise UsageError(
                    f"The objects of class {id} are {classes[id]!r} in {first.path} and {name!r} in "
                    f"{table.path}. Make the files agree, or convert them one at a time."
                )
    used = {label for table in tables for of in table.parsed.images.values() for label in of.get(LABEL, ())}
    numbers = {label for label in used if isinstance(label, int) and label >= 0}
    if numbers != used and not classes:  # As with digits and letters on number plates.
        numbers = set()
    classes |= {number: str(number) for number in numbers - classes.keys()}
    by_name = {name: id for id, name in classes.items()}
    new = ranked({str(label) for label in used - numbers} - by_name.keys())
    by_name |= {name: id for id, name in enumerate(new, max(classes, default=-1) + 1)}
    classes |= {by_name[name]: name for name in new}
    ids = {label: int(label) if label in numbers else by_name[str(label)] for label in used}
    return ids, dict(sorted(classes.items()))


def _keypoints(tables: Sequence[AnnotationTable]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    kinds = {(of.parsed.keypoints, of.parsed.flips): of.path for of in tables if of.parsed.keypoints}
    if len(kinds) > 1:
        first, second, *_ = map(storage.basename, kinds.values())
        raise UsageError(f"{first} and {second} have different keypoints. Convert them one at a time.")
    return next(iter(kinds), ((), ()))
