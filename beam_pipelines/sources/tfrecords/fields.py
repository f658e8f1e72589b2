"""The features of an Example that have no role, as the sample's own fields."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_pipelines.format.text import stored_text
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.fields import MOST_NUMBERS, MOST_TEXT_BYTES, field_name, may_be_labels
from beam_pipelines.sources.tfrecords.images import Features

_OF_THE_IMAGE = re.compile(
    r"(image/|image_|img_)?(height|width|channels|depth|shape|format|colorspace)"
    r"|image/segmentation/class/format"
)
"""Every record that is written states these anew."""
_OF_THE_FILE = ("total", "classes", "emb_shape", "use_fp16", "header")
_OF_OBJECTS = ("image/object/", "objects/")
_BINARY = re.compile(r"[\x00-\x08\ud800-\udfff]")


@dataclass(frozen=True)
class FieldFeatures:
    taken: frozenset[str]
    """Features that are no fields. One that only later records have is a field if it is small."""
    lists: frozenset[str]
    """An Example does not tell a value from a list of one, so the first records decide."""
    unused: Sequence[str]

    @classmethod
    def find(
        cls,
        records: Sequence[Features],
        used: Collection[str | None],
        has_objects: bool,
        options: SourceOptions,
    ) -> FieldFeatures:
        names = sorted({name for features in records for name in features})
        taken = {*filter(None, used), *filter(_OF_THE_IMAGE.fullmatch, names)}
        taken.update(_OF_THE_FILE if "total" in names and "emb_shape" in names else ["header"])
        values = {name: [one[name] for one in records if name in one] for name in names if name not in taken}
        unused = [
            name
            for name, found in values.items()
            # A field would not lose its items when objects are dropped.
            if any(found)
            and (
                not (all(map(_is_small, found)) or may_be_labels(name, options))
                or (has_objects and name.startswith(_OF_OBJECTS))
            )
        ]
        of_objects = [name for name in values if name.startswith(_OF_OBJECTS)]
        lists = [name for name, found in values.items() if any(len(items) > 1 for items in found)]
        taken.update(unused, of_objects if has_objects else ())
        return cls(frozenset(taken), frozenset(lists + of_objects), unused)

    def of(self, features: Features) -> dict[str, Any]:
        fields = {}
        for name in sorted(features):  # Protobuf writes them in any order, and attributes need one.
            items = features[name]
            if name in self.taken or not items or (isinstance(items[0], bytes) and not _is_text(items)):
                continue
            values: Any = list(map(stored_text, items)) if isinstance(items[0], bytes) else items
            if len(items) == 1 and name not in self.lists:
                values = values[0]
            elif values is items:
                values = np.array(items, np.int64 if isinstance(items[0], int) else np.float32)
            fields[field_name(name)] = values
        return fields


def _is_text(items: Sequence[bytes]) -> bool:
    return not any(_BINARY.search(stored_text(item[:256]), 0, 60) for item in items)


def _is_small(items: Sequence[Any]) -> bool:
    if items and isinstance(items[0], bytes):
        return sum(map(len, items)) <= MOST_TEXT_BYTES and _is_text(items)
    return len(items) <= MOST_NUMBERS
