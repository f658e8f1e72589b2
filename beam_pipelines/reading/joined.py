"""Several datasets as one sequence of records, with one list of classes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.classes import agreed_names, meet, renumbered
from beam_pipelines.format.column import Column, MaskClasses
from beam_pipelines.format.manifest import Manifest, SplitInfo
from beam_pipelines.format.record import Record, class_name
from beam_pipelines.format.schema import merge_schemas
from beam_pipelines.layouts.base import Placed, ShardReader
from beam_pipelines.own_transforms import private_transforms
from beam_pipelines.reading.records import Records

_LABEL = "objects/label"


class JoinedRecords(Records):
    """The records of each part in turn. A key starts with its part's number, as in `1:cat/7.jpg`."""

    def __init__(self, parts: Sequence[Records], classes: str | None) -> None:
        if classes not in (None, "merge", "separate"):
            raise UsageError(f"classes takes 'merge' or 'separate', not {classes!r}.")
        self._parts, self._classes = parts, classes
        manifests = [part.manifest for part in parts]
        names, labels = _class_ids(parts, classes)
        object_names, object_labels = _object_ids(parts, classes)
        manifest = _joined_manifest(parts, names, object_names)
        masks, mask_ids = _mask_ids(parts, classes)
        manifest = dataclasses.replace(manifest, **masks.fields())
        blanks: dict[str, Any] = {}
        for field, shared in (("embedding", ("embedding", "teacher")), ("attributes", ("attribute_names",))):
            if not all(_all_equal(manifests, name) for name in shared):
                warnings.warn(f"The datasets differ in their {field}, which is left out.", stacklevel=3)
                blanks[field] = None
        if "embedding" in blanks:
            manifest = dataclasses.replace(manifest, embedding=None, teacher=None)
        if "attributes" in blanks:
            manifest = dataclasses.replace(manifest, attribute_names=[])
        # The root decides how records are fetched, and must suit the slowest.
        self.root = min((part.root for part in parts), key=storage.has_cheap_requests)
        self.manifest, self.watches = manifest, [watch for part in parts for watch in part.watches]
        self.splits = list(dict.fromkeys(split for part in parts for split in part.splits))
        self.readers = [
            _Renamed(
                reader,
                functools.partial(
                    _renamed, number, labels[number], object_labels[number], mask_ids[number], blanks
                ),
            )
            for number, part in enumerate(parts)
            for reader in part.readers
        ]
        self.seekable = all(part.seekable for part in parts)
        self.shard_starts = [0, *itertools.accumulate(reader.shard.records for reader in self.readers)]

    def of(self, splits: Iterable[str]) -> Records:
        if (splits := list(splits)) == self.splits:
            return self
        for part, split in itertools.product(self._parts, splits):
            if split not in part.manifest.splits:
                raise UsageError(f"{part.root} has no split {split!r}, which this needs of every dataset.")
        return JoinedRecords([part.of(splits) for part in self._parts], self._classes)

    def parts(self) -> Sequence[Records]:
        return self._parts

    def is_for_training(self, key: str) -> bool:
        part, _, own_key = key.partition(":")
        return self._parts[int(part)].is_for_training(own_key)

    def __repr__(self) -> str:
        return f"<Dataset of {', '.join(map(repr, self._parts))}>"


class _Renamed(ShardReader):
    def __init__(self, reader: ShardReader, renamed: Callable[[Record], Record]) -> None:
        super().__init__(reader.root, reader.manifest, reader.shard)
        self._reader, self._renamed, self.seekable = reader, renamed, reader.seekable

    def __getitem__(self, number: int) -> Record:
        return self._renamed(self._reader[number])

    def __iter__(self) -> Iterator[Record]:
        return map(self._renamed, self._reader)

    def read(self, start: int, stop: int) -> Iterator[Placed | DamageError]:
        for found in self._reader.read(start, stop):
            yield found if isinstance(found, DamageError) else Placed(self._renamed(found.record))

    def damage(self) -> Iterator[str]:
        return self._reader.damage()


def _renamed(
    part: int,
    labels: Sequence[int],
    objects: Mapping[int, int],
    masks: Mapping[int, int],
    blanks: dict[str, Any],
    record: Record,
) -> Record:
    label, columns = record.label, record.columns
    if _LABEL in columns:
        columns = columns | {_LABEL: renumbered(columns[_LABEL], objects)}
    if masks and isinstance(mask := columns.get("mask"), bytes):
        files, table = private_transforms("annotations"), np.arange(1 << 16)
        table[list(masks)] = list(masks.values())
        columns = columns | {"mask": files.mask_to_png(table[files.mask_from_png(mask)])}
    label = label if label is None or label < 0 else labels[label]
    return dataclasses.replace(record, key=f"{part}:{record.key}", label=label, columns=columns, **blanks)


def _class_ids(parts: Sequence[Records], classes: str | None) -> tuple[list[str], list[list[int]]]:
    """The names of all classes, and for each part the new id of each of its own."""
    manifests = {part.root: part.manifest for part in parts if part.manifest.num_classes}
    numbered = [root for root, manifest in manifests.items() if all(map(str.isdecimal, manifest.classes))]
    if classes is None and numbered and len(manifests) > 1:
        raise _only_numbers(numbered[0])
    ids: dict[str, int] = {}
    labels = []
    for number, part in enumerate(parts):
        prefix, manifest = f"{number}:" if classes == "separate" else "", part.manifest
        names = (f"{prefix}{class_name(manifest.classes, label)}" for label in range(manifest.num_classes))
        labels.append([ids.setdefault(name, len(ids)) for name in names])
    return list(ids), labels


def _object_ids(parts: Sequence[Records], classes: str | None) -> tuple[dict[str, str], list[dict[int, int]]]:
    """The same for objects, whose ids may have gaps. A class keeps its id unless another has taken it."""
    lists = [{int(id): name for id, name in part.manifest.object_classes.items()} for part in parts]
    numbered = [at for at, one in enumerate(lists) if one and all(n == str(id) for id, n in one.items())]
    roots = {part.root for part, one in zip(parts, lists, strict=True) if one}
    if classes is None and numbered and len(roots) > 1:
        raise _only_numbers(f"the objects of {parts[numbered[0]].root}")
    if classes == "separate":
        lists = [{id: f"{at}:{name}" for id, name in one.items()} for at, one in enumerate(lists)]
    known = agreed_names(one for at, one in enumerate(lists) if at not in numbered)
    for at in numbered if classes == "merge" else ():
        lists[at] = {id: known.get(id, name) for id, name in lists[at].items()}
    names, labels = meet(lists)
    return {str(label): name for label, name in names.items()}, labels


def _only_numbers(owner: str) -> UsageError:
    return UsageError(
        f"The classes of {owner} are only numbers. Give classes='merge' if a number means the same in all "
        "the datasets, or classes='separate' if each has classes of its own."
    )


def _mask_ids(parts: Sequence[Records], classes: str | None) -> tuple[MaskClasses, list[dict[int, int]]]:
    """The classes of all masks, and for each part the ids that change."""
    own = [part.manifest.masks() for part in parts]
    masked = [at for at, part in enumerate(parts) if Column("mask", "bytes") in part.manifest.schema]
    numbered = [parts[at].root for at in masked if not own[at].names]
    if 0 < len(numbered) < len(masked) and classes != "merge":
        raise UsageError(
            f"The masks of {numbered[0]} have only numbers. Give classes='merge' if a number means the same "
            "in all the datasets, or convert it with --mask_classes."
        )
    names, ids = meet([{id: name for id, name in each.names.items() if id != 255} for each in own])
    fills = {ids[at].get(own[at].fill, own[at].fill) for at in masked}
    moves = [{old: new for old, new in one.items() if old != new} for one in ids]
    return MaskClasses(names, fills.pop() if len(fills) == 1 else 255), moves


def _joined_manifest(parts: Sequence[Records], classes: list[str], objects: dict[str, str]) -> Manifest:
    manifests = [part.manifest for part in parts]
    posed = [manifest for manifest in manifests if manifest.keypoint_names] or manifests
    if not _all_equal(posed, "keypoint_names"):
        raise UsageError(
            "The datasets' keypoints differ in their names or order. Merge them with convert, giving each as "
            "an --input. That matches keypoints by name."
        )
    if not _all_equal(posed, "keypoint_flips"):
        raise UsageError(
            "A flip swaps other keypoints in each dataset. Convert each with the same --keypoint_twins."
        )
    if not _all_equal(manifests, "dtype"):
        raise UsageError("The datasets' pixels are of different types. Convert them with one --dtype.")
    splits: dict[str, SplitInfo] = {}
    for name, split in (item for manifest in manifests for item in manifest.splits.items()):
        before = splits.get(name, SplitInfo(0, []))
        splits[name] = SplitInfo(before.records + split.records, before.shards + split.shards)
    counts = ("samples", "written", "filtered", "rejected")
    totals: dict[str, Any] = {name: sum(getattr(each, name) for each in manifests) for name in counts}
    return dataclasses.replace(
        manifests[0],
        **totals,
        splits=splits,
        classes=classes,
        num_classes=len(classes),
        object_classes=objects,
        keypoint_names=posed[0].keypoint_names,
        keypoint_flips=posed[0].keypoint_flips,
        schema=merge_schemas(column for manifest in manifests for column in manifest.schema),
        channels=manifests[0].channels if _all_equal(manifests, "channels") else None,
        paired=all(part.paired for part in parts),
        order="source",  # One dataset follows the other, however each is shuffled.
        checksum="",
    )


def _all_equal(manifests: Sequence[Manifest], field: str) -> bool:
    return all(getattr(manifest, field) == getattr(manifests[0], field) for manifest in manifests)
