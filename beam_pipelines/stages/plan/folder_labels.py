"""From the paths of folders to the names of classes."""

from __future__ import annotations

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.job.inputs import Input
from beam_pipelines.sources.folder_rules import shared_folder
from beam_pipelines.sources.splits import is_split
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.storage import basename
from beam_pipelines.wording import first_of

Label = tuple[int, int | str | None]
"""The number of an input, and a label as that input has it."""

_NO_CLASS = re.compile(r"(jpe?g|png)?_?(images?|imgs?)/", re.IGNORECASE)


def tidy_folders(labels: Coded, splits: Coded, inputs: Sequence[Input], depth: int | None) -> list[Label]:
    """Applies --label_depth, and drops folders that tell no classes apart (`n01/images`, `train/train`)."""
    if not any(found.source.labels_are_folders for found in inputs):
        return labels.values
    values = list(labels.values)
    used = _labels_by_split(labels, splits)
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


def without_wrapper(
    values: list[Label],
    labels: Coded,
    splits: Coded,
    inputs: Sequence[Input],
    rank: Callable[[Iterable[str]], list[str]],
) -> tuple[list[Label], list[str]]:
    """Drops the folders that hold all classes, as an archive does, and a lone `images`. Also notices."""
    names = {
        at: label
        for at, (input, label) in enumerate(values)
        if isinstance(label, str) and inputs[input].source.labels_are_folders
    }
    by_split = [{names[at] for at in used if at in names} for used in _labels_by_split(labels, splits)]
    among_others = set().union(*(found for found in by_split if len(found) > 1))
    lone = {
        name
        for found in by_split
        for name in found - among_others
        if _NO_CLASS.fullmatch(f"{basename(name)}/")
    }
    classes = set(names.values()) - lone
    wrapper = shared_folder([f"{name}/" for name in classes]) if len(classes) > 1 else ""
    if any(found.source.has_splits for found in inputs) and not _NO_CLASS.fullmatch(wrapper):
        wrapper = ""
    inner = [name[len(wrapper) :] for name in rank(classes - {wrapper[:-1]})]
    if inner != rank(inner):  # `2` would move before `10`, and models trained on the old ids would be wrong.
        wrapper = ""
    values = list(values)
    for at, name in names.items():
        values[at] = values[at][0], None if name in lone else name[len(wrapper) :] or None
    dropped = sorted({*lone, wrapper[:-1]} - {""})
    depth = max((name.count("/") + 1 for name in names.values()), default=1)
    notice = (
        f"Took the folder {' and '.join(dropped)} for no class. --label_depth {depth} keeps it in the labels."
    )
    return values, [notice] if dropped else []


def refuse_splits_as_classes(values: list[Label], inputs: Sequence[Input]) -> None:
    """`data/train` and `data/test` beside other images may be splits, or classes. Only the user knows."""
    below: dict[tuple[int, str], set[str]] = defaultdict(set)
    for input, label in values:
        if isinstance(label, str) and inputs[input].source.labels_are_folders and not inputs[input].split:
            parts = label.split("/")
            for depth in range(1, len(parts)):
                below[input, "/".join(parts[:depth])].add(parts[depth])
    found = [
        (input, folder, named)
        for (input, folder), names in sorted(below.items())
        if len(named := sorted(filter(is_split, names))) > max(1, len(names) / 2)
    ]
    if not found:
        return
    input, folder, named = found[0]
    source, deepest = inputs[input].source, max(str(label).count("/") for _, label in values) + 1
    remedy = "Unpack it and give each as --input SPLIT=PATH"
    if source.found_in and source.found_as == "folder" and not source.has_splits:
        place = source.found_in.locate(folder if len(found) == 1 else re.sub(r"[^/]+", "*", folder))
        remedy = "Give " + " ".join(f"--input {shlex.quote(f'{name}={place}/{name}')}" for name in named)
    raise UsageError(
        f"{' and '.join(f'{folder}/{name}' for name in named)} in {inputs[input].path} look like splits, but "
        f"other images lie outside {folder}. {remedy}, or leave the others out with --exclude. "
        f"If they are classes, give --label_depth {deepest}."
    )


def stray_classes(values: list[Label], labels: Coded, inputs: Sequence[Input]) -> list[str]:
    """A notice if one folder holds nearly all classes and images, as `data` does beside `docs`."""
    if len(inputs) > 1 or inputs[0].source.has_splits or not inputs[0].source.labels_are_folders:
        return []
    classes: dict[str, set[object]] = defaultdict(set)
    images: Counter[str] = Counter()
    for (_, label), count in zip(values, np.bincount(labels.codes).tolist(), strict=False):
        if isinstance(label, str):
            classes[top := label.partition("/")[0]].add(label)
            images[top] += count
    if len(images) < 2:
        return []
    (main, most), *others = images.most_common()
    if len(classes[main]) < 2 or most < 0.9 * images.total():
        return []
    return [
        f"Nearly all images are in the folder {main}, but {first_of([name for name, _ in others], 3)} gave "
        f"classes too. If that is not meant, give {main} as --input, or add "
        f"--exclude {shlex.quote(others[0][0])}."
    ]


def _labels_by_split(labels: Coded, splits: Coded) -> list[list[int]]:
    """The codes of the labels that each split uses."""
    return [
        np.flatnonzero(np.bincount(labels.codes[splits.codes == code])).tolist()
        for code in range(len(splits.values))
    ]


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
