"""Boxes and masks in Examples: the Object Detection API's layout with its label map, and TFDS's."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.format.protobuf import message_class
from beam_pipelines.format.splits import is_split
from beam_pipelines.format.text import as_text, stored_text
from beam_pipelines.meaning import boxes
from beam_pipelines.sources.tfrecords.images import Features, first
from beam_pipelines.storage.tree import Tree
from transforms.annotations import AREA, BOX, CROWD, DIFFICULT, LABEL, MASK, OBJECT_MASKS

_EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
_TEXT = "image/object/class/text"
_MEMBERS = {
    LABEL: ("image/object/class/label", "objects/label"),
    CROWD: ("image/object/is_crowd", "objects/is_crowd"),
    DIFFICULT: ("image/object/difficult", "objects/is_difficult"),
    AREA: ("image/object/area", "objects/area"),
}
_MASKS = {
    Column(OBJECT_MASKS, "bytes", (-1,)): ("image/object/mask",),
    Column(MASK, "bytes"): ("image/segmentation/class/encoded", "segmentation_mask"),
}
_LABEL_MAP = (
    "Map { repeated Item item = 1; } Item { string name = 1; int32 id = 2; string display_name = 3; }"
)
"""The part of the Object Detection API's `StringIntLabelMap` that we need."""
_MOST_MAP_BYTES = 16 << 20
_GLANCE = 4096


@dataclass(frozen=True)
class ObjectFeatures:
    edges: tuple[str, ...]
    """Four features, or TFDS's one, which has y first."""
    members: dict[str, str]
    """The feature of each annotation column."""
    is_relative: bool
    ids: dict[str, int] | None = None
    """By name, from a label map. Without one, the records name their classes."""

    @classmethod
    def find(cls, records: Sequence[Features], names: Sequence[str]) -> ObjectFeatures | None:
        """None for ImageNet's records, which have boxes without classes for some of the images."""
        members = {column: name for column, usual in _MEMBERS.items() for name in usual if name in names}
        edges = _EDGES if set(_EDGES) <= set(names) else ("objects/bbox",)
        if edges[0] not in names or not (LABEL in members or _TEXT in names):
            return None
        found, numbers = cls(edges, members, True), [np.empty((0, 4))]
        for features in records:
            with contextlib.suppress(DamageError):
                numbers.append(found._boxes(features))
        joined = np.concatenate(numbers)
        if not len(joined) or boxes.are_relative(joined):
            return found
        # Some scripts forget to divide. One feature in pixels is not TFDS's, and could mean anything.
        return replace(found, is_relative=False) if edges == _EDGES else None

    @property
    def features(self) -> list[str]:
        return [*self.edges, *self.members.values(), _TEXT]

    def fields(self, features: Features) -> dict[str, Any]:
        try:
            found = self._boxes(features)
            fields = self._members(features, len(found))
        except DamageError as error:
            return {boxes.FAULT: str(error)}
        size = [first(features, f"image/{side}", int) or 0 for side in ("width", "height")]
        if min(size) > 0:  # It tells whether the boxes were drawn before EXIF's turn.
            fields[boxes.SIZE] = np.array(size, np.int64)
            found = found * (size * 2) if self.is_relative else found
        elif self.is_relative:
            fields[boxes.RELATIVE] = 1
        return {BOX: boxes.stored_boxes(found, "xyxy" if self.edges == _EDGES else "yxyx")} | fields

    def agree_with(self, ids: dict[str, int], records: Sequence[Features]) -> bool:
        """Whether a label map is these records', as far as they tell."""
        known = set(ids.values())
        for features in records:
            labels, texts = features.get(self.members.get(LABEL, ""), ()), _texts(features)
            if any(ids.get(text, label) != label for text, label in zip(texts, labels, strict=False)):
                return False
            if not (known.issuperset(labels) if labels else ids.keys() >= set(texts)):
                return False
        return True

    def _boxes(self, features: Features) -> np.ndarray:
        edges = [list(features.get(name, ())) for name in self.edges]
        if len(edges) == 1:
            return boxes.as_boxes([edges[0][at : at + 4] for at in range(0, len(edges[0]), 4)])
        if len(set(map(len, edges))) > 1:
            raise DamageError("its boxes do not have four numbers each")
        return boxes.as_boxes(list(zip(*edges, strict=True)))

    def _members(self, features: Features, count: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for column, name in self.members.items():
            if len(items := features.get(name, ())) or not count:
                if len(items) and not isinstance(items[0], int | float if column == AREA else int):
                    raise DamageError(f"its feature {name} is of the wrong type")
                fields[column] = np.array(items, np.float32 if column == AREA else np.int64)
        texts = _texts(features)
        if LABEL in fields:
            return fields | ({boxes.NAMES: texts} if texts and not self.ids and len(texts) == count else {})
        if len(texts) != count or (LABEL in self.members and not self.ids):
            raise DamageError("its objects have no classes")
        if not self.ids:
            return fields | {LABEL: texts}
        if unknown := set(texts) - self.ids.keys():
            raise DamageError(f"its class {min(unknown)!r} is not in the label map")
        return fields | {LABEL: np.array([self.ids[text] for text in texts], np.int64)}


def find_masks(records: Sequence[Features]) -> dict[Column, str]:
    """The feature of each column of masks."""
    return {
        column: name
        for column, names in _MASKS.items()
        for name in names
        if any((first(features, name, bytes) or b"").startswith(b"\x89PNG") for features in records)
    }


def find_label_map(path: str) -> str | None:
    """Roboflow's `NAME_label_map.pbtxt`, or the only `.pbtxt` beside a file or its split's folder."""
    folder = storage.parent(path)
    if storage.exists(own := f"{path.rpartition('.')[0]}_label_map.pbtxt"):
        return own
    for place in [folder, storage.parent(folder)][: 1 + is_split(storage.basename(folder))]:
        with contextlib.suppress(PermissionError):
            names = [node.path for node in Tree(place).children(limit=_GLANCE) if not node.is_dir]
            maps = [name for name in names if name.endswith(".pbtxt") and name != "graph.pbtxt"]
            if len(maps) == 1:
                return storage.join(place, maps[0])
    return None


def read_label_map(path: str) -> tuple[dict[int, str], dict[str, int]]:
    """The name to show for each id, and the id of every name. Raises UsageError."""
    from google.protobuf import text_format

    text = as_text(storage.read_range(path, 0, min(storage.stat(path).size, _MOST_MAP_BYTES)), path)
    try:
        items = text_format.Parse(text, message_class(_LABEL_MAP)(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError):
        items = []
    if not items or not all(
        item.HasField("id") and item.id >= 0 and (item.name or item.display_name) for item in items
    ):
        raise UsageError(f"{path} is not a label map whose items each have an id and a name.")
    ids = {name: item.id for item in items for name in (item.name, item.display_name) if name}
    return {item.id: item.display_name or item.name for item in items}, ids


def _texts(features: Features) -> list[str]:
    return [stored_text(text) for text in features.get(_TEXT, ()) if isinstance(text, bytes)]
