"""From the paths of folders to the names of classes."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from beam_pipelines.job.inputs import Input
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.storage import basename

Label = tuple[int, int | str | None]
"""The number of an input, and a label as that input has it."""


def tidy_folders(labels: Coded, splits: Coded, inputs: Sequence[Input], depth: int | None) -> list[Label]:
    """Applies --label_depth, and drops folders that tell no classes apart (`n01/images`, `train/train`)."""
    if not any(found.source.labels_are_folders for found in inputs):
        return labels.values
    values = list(labels.values)
    used = [
        np.flatnonzero(np.bincount(labels.codes[splits.codes == code])).tolist()
        for code in range(len(splits.values))
    ]
    for split, numbers in zip(splits.values, used, strict=True):
        undoubled = _without_doubled_folder([labels.values[number] for number in numbers], split, inputs)
        for number, value in zip(numbers, undoubled, strict=True):
            values[number] = value
    fillers = _shared_last_parts(values, least=1)
    for numbers in used:
        fillers |= _shared_last_parts([values[number] for number in numbers], least=2)

    def tidy(input: int, label: int | str | None) -> int | str | None:
        if not inputs[input].source.labels_are_folders or not isinstance(label, str):
            return label
        parts = label.split("/")
        kept = (parts[:-1] if (input, parts[-1]) in fillers else parts)[:depth]
        # macOS spells accents in file names differently, and a class must not split over that.
        return unicodedata.normalize("NFC", "/".join(kept)) or None

    return [(input, tidy(input, label)) for input, label in values]


def _without_doubled_folder(values: list[Label], split: str, inputs: Sequence[Input]) -> list[Label]:
    """Unpacking `train.zip` into a folder of its name leaves all the split's images in `train/train`."""
    tops: dict[int, set[str | None]] = defaultdict(set)
    nested = set()
    for input, label in values:
        tops[input].add(label.partition("/")[0] if isinstance(label, str) else None)
        if isinstance(label, str) and "/" in label:
            nested.add(input)

    def is_doubled(input: int) -> bool:
        found = inputs[input]
        if found.source.has_splits:
            return found.source.labels_are_folders and tops[input] == {split}
        # `cats/cats` beside `dogs/dogs` may be how the user names classes.
        is_class = input not in nested and not found.split
        return found.source.labels_are_folders and not is_class and tops[input] == {basename(found.path)}

    doubled = set(filter(is_doubled, tops))
    return [
        (input, str(label).partition("/")[2] or None if input in doubled else label)
        for input, label in values
    ]


def _shared_last_parts(values: list[Label], least: int) -> set[tuple[int, str]]:
    """Each input that has `least` folders or more, all ending in one subfolder, with that one's name."""
    folders: dict[int, list[str]] = defaultdict(list)
    for input, label in values:
        if isinstance(label, str):
            folders[input].append(label)
    shared = set()
    for input, names in folders.items():
        last_parts = {name.rpartition("/")[2] for name in names}
        if len(last_parts) == 1 and len(names) >= least and any("/" in name for name in names):
            shared.add((input, last_parts.pop()))
    return shared
