"""Which of a file's arrays hold the images and which the labels, told from names and shapes alone."""

from __future__ import annotations

import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.array_axes import ArrayInfo, find_axes
from beam_pipelines.sources.base import NoImagesError
from beam_pipelines.sources.fields import MOST_NUMBERS, MOST_TEXT_BYTES, field_name
from beam_pipelines.sources.splits import split_in, words
from beam_pipelines.wording import first_of, suggestion

_IMAGE_WORDS = {"data", "image", "images", "img", "imgs", "x"}
_LABEL_WORDS = {"label", "labels", "target", "targets", "y"}
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}
"""What `numpy.savez(path, images, labels)` calls them."""


class Pairing(NamedTuple):
    split: str | None
    images: ArrayInfo
    axes: str
    labels: ArrayInfo | None
    fields: dict[str, ArrayInfo]


def pair_arrays(
    path: str, arrays: Sequence[ArrayInfo], options: SourceOptions
) -> tuple[list[Pairing], list[str]]:
    """The images and labels of each split, and notices. Raises UsageError instead of guessing."""
    arrays = [array for array in arrays if array.shape and 0 not in array.shape]
    by_split = _images_by_split(path, arrays, options)
    pairings, notices = [], list[str]()
    for split, images in by_split.items():
        labels = _labels(path, arrays, images, options.label_dataset)
        images, axes = find_axes(path, images, labels, options, notices)
        rows = images.shape[axes.index("N")]
        labels = labels and _checked(path, labels.along(0, rows), images, rows)
        others = [array for array in arrays if array not in by_split.values()]
        fields = _fields([array for array in others if not labels or array.name != labels.name], images, rows)
        pairings.append(Pairing(split, images, axes, labels, fields))
    if options.label_dataset and not any(pairing.labels for pairing in pairings):
        raise UsageError(
            f"--label_dataset {options.label_dataset} belongs to another split or group of {path} than "
            f"{_listed(list(by_split.values()))}. Name the labels of those images."
        )
    if len({pairing.labels is None for pairing in pairings}) > 1:
        notices.append(f"Some splits of {path} have labels and some have none.")
    return pairings, notices


def _images_by_split(
    path: str, arrays: Sequence[ArrayInfo], options: SourceOptions
) -> dict[str | None, ArrayInfo]:
    if pattern := options.image_dataset:
        candidates = _matching(path, arrays, pattern, "--image_dataset")
    else:
        # A name counts for more than a type: beside float images, an array of bytes is their masks.
        named = [array for array in arrays if len(array.shape) > 1 and _says(array, _IMAGE_WORDS)]
        encoded = [array for array in arrays if array.is_encoded]
        candidates = (
            [array for array in named if len(array.shape) > 2]
            or [array for array in encoded if _says(array, _IMAGE_WORDS)]
            or [array for array in arrays if len(array.shape) in (3, 4) and array.dtype == np.uint8]
            or encoded
            or named
            or [array for array in arrays if options.keep_numbers and _could_be_numbers(array)]
        )
    if not candidates:
        raise NoImagesError(
            f"{path} holds no array of images, only {_listed(arrays) or 'empty ones'}. "
            "Check --input, or name one with --image_dataset."
        )

    groups_are_splits = len({array.group for array in candidates}) > 1 and (
        pattern or any(split_in(array.group) for array in candidates)
    )
    rivals = defaultdict(list)
    for array in candidates:
        group = array.group.replace("/", "_") if groups_are_splits else ""
        rivals[split_in(array.name) or group or None].append(array)
    return {split: _one_of(path, arrays) for split, arrays in rivals.items()}


def _could_be_numbers(array: ArrayInfo) -> bool:
    return len(array.shape) > 1 and array.dtype.kind in "biuf" and not _says(array, _LABEL_WORDS)


def _one_of(path: str, rivals: Sequence[ArrayInfo]) -> ArrayInfo:
    """The only array, or the widest level of a StyleGAN pyramid."""
    is_pyramid = len({array.shape for array in rivals}) == len(rivals) and all(
        array.name.startswith("data") and not array.group and array.shape[:2] == rivals[0].shape[:2]
        for array in rivals
    )
    if len(rivals) > 1 and not is_pyramid:
        raise UsageError(
            f"{path} has several arrays of images: {_listed(rivals)}. Name one with --image_dataset."
        )
    return max(rivals, key=lambda array: math.prod(array.shape))


def _labels(
    path: str, arrays: Sequence[ArrayInfo], images: ArrayInfo, pattern: str | None
) -> ArrayInfo | None:
    if pattern:
        named = _matching(path, arrays, pattern, "--label_dataset")
    else:
        named = [array for array in arrays if len(array.shape) <= 2 and _says(array, _LABEL_WORDS)]
        named = [array for array in named if not (array.is_encoded or _says(array, {"name", "names"}))]
    split = split_in(images.name)
    own = [array for array in named if split_in(array.name) == split]
    beside = [array for array in own if array.group == images.group]
    # Among groups that are not named like splits, another group's labels belong to another group's images.
    strangers = {
        array.group for array in arrays if array.leaf == images.leaf and array.shape[1:] == images.shape[1:]
    }
    candidates = beside or [array for array in own if array.group not in strangers]
    if not candidates and pattern and len(named) == 1:
        candidates = named if split_in(named[0].name) is None and named[0].group not in strangers else []
    if len(candidates) > 1:
        candidates = [array for array in candidates if array.leaf in ("label", "labels")] or candidates
    if len(candidates) > 1:
        raise UsageError(
            f"{path} has several arrays of labels: {_listed(candidates)}. Name one with --label_dataset."
        )
    return next(iter(candidates), None)


def _checked(path: str, labels: ArrayInfo, images: ArrayInfo, rows: int) -> ArrayInfo:
    is_usable = math.prod(labels.shape[1:]) == 1 if labels.is_text else labels.dtype.kind in "biuf"
    if labels.shape[0] != rows or len(labels.shape) > 2 or not is_usable:
        raise UsageError(
            f"{path}: {labels} does not hold one label for each of the {rows} images of {images.name}. "
            "Name the right array with --label_dataset."
        )
    return labels


def _fields(arrays: Sequence[ArrayInfo], images: ArrayInfo, rows: int) -> dict[str, ArrayInfo]:
    """The small arrays with a row for each image, by names that leave the split out: `age` for `age_test`."""
    split, fields = split_in(images.name), {}
    for array in (array.along(0, rows) for array in arrays):
        width = math.prod(array.shape[1:])
        is_small = width <= MOST_NUMBERS and width * array.dtype.itemsize <= MOST_TEXT_BYTES
        is_plain = len(array.shape) <= 2 and (array.is_text or array.dtype.kind in "biuf")
        is_beside = array.group == images.group or not images.group or bool(split)
        if array.shape[0] == rows and is_small and is_plain and is_beside and split_in(array.name) == split:
            name = array.name.removeprefix(f"{images.group}/")
            name = re.sub(f"^{split}[_/-]?|[_/-]?{split}", "", name) if split else name
            fields[field_name(name or array.leaf)] = array
    return fields


def _matching(path: str, arrays: Sequence[ArrayInfo], pattern: str, flag: str) -> list[ArrayInfo]:
    name = pattern.strip("/")
    found = [array for array in arrays if array.name == name] or [
        array
        for array in arrays
        if fnmatch.fnmatchcase(array.name, name) or fnmatch.fnmatchcase(array.leaf, name)
    ]
    if not found:
        hint = suggestion(name, (array.name for array in arrays))
        raise UsageError(f"{flag} {pattern} matches nothing in {path}, which has {_listed(arrays)}.{hint}")
    return found


def _says(array: ArrayInfo, vocabulary: set[str]) -> bool:
    """Whether the array's name has one of these words; or its group's, for names like `images/train`."""
    name = array.name if words(array.leaf) == [split_in(array.leaf)] else array.leaf
    return any(word.lower() in vocabulary for word in words(_UNNAMED.get(name, name)))


def _listed(arrays: Sequence[ArrayInfo]) -> str:
    return first_of(arrays, 4)
