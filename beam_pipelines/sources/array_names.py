"""Which of a file's arrays hold the images and which the labels, told from names and shapes alone."""

from __future__ import annotations

import fnmatch
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import NoImagesError
from beam_pipelines.sources.splits import split_in, words
from beam_pipelines.wording import first_of, suggestion

_IMAGE_WORDS = {"data", "image", "images", "img", "imgs", "x"}
_LABEL_WORDS = {"label", "labels", "target", "targets", "y"}
_CHANNELS = (1, 3, 4)
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}
"""What `numpy.savez(path, images, labels)` calls them."""
_FLAT_SHAPES = {784: (28, 28)}
"""Other lengths fit several shapes or orders that are in use: 3072 is CHW in CIFAR and HWC elsewhere."""


class ArrayInfo(NamedTuple):
    name: str
    """With its groups, as in `train/data`."""
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None = None
    is_text: bool = False

    @classmethod
    def of(cls, name: str, array: Any) -> ArrayInfo:
        return cls(name, array.shape, array.dtype, is_text=array.dtype.kind in "SU")

    def __str__(self) -> str:
        return f"{self.name} ({'text' if self.is_text else self.dtype} {list(self.shape)})"

    @property
    def group(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def leaf(self) -> str:
        return self.name.rpartition("/")[2]


class Pairing(NamedTuple):
    split: str | None
    images: ArrayInfo
    axes: str
    labels: ArrayInfo | None


def pair_arrays(
    path: str, arrays: Sequence[ArrayInfo], options: SourceOptions
) -> tuple[list[Pairing], list[str]]:
    """The images and labels of each split, and notices. Raises UsageError instead of guessing."""
    arrays = [array for array in arrays if array.shape and 0 not in array.shape]
    by_split = _images_by_split(path, arrays, options.image_dataset)
    pairings, notices = [], []
    for split, images in by_split.items():
        if len(images.shape) == 2:
            images = _unflattened(path, images, options.image_shape)
            if not options.image_shape:
                notices.append(
                    f"Took the rows of {images.name} in {path} for {list(images.shape[1:])} images."
                )
            if options.axes and not options.axes.startswith("N"):
                raise UsageError(f"--axes must start with N for the flattened images of {path}.")
        axes = _axes(path, images, options.axes)
        labels = _labels(path, arrays, images, images.shape[axes.index("N")], options.label_dataset)
        pairings.append(Pairing(split, images, axes, labels))
    used = {array.name for pairing in pairings for array in (pairing.images, pairing.labels) if array}
    if (others := [array for array in arrays if array.name not in used]) and not options.image_dataset:
        notices.append(
            f"Reading {_listed(list(by_split.values()))} in {path}, and not {_listed(others)}. "
            "--image_dataset and --label_dataset choose otherwise."
        )
    if options.label_dataset and not any(pairing.labels for pairing in pairings):
        raise UsageError(
            f"--label_dataset {options.label_dataset} belongs to another split or group of {path} than "
            f"{_listed(list(by_split.values()))}. Name the labels of those images."
        )
    if len({pairing.labels is None for pairing in pairings}) > 1:
        notices.append(f"Some splits of {path} have labels and some have none.")
    return pairings, notices


def _images_by_split(
    path: str, arrays: Sequence[ArrayInfo], pattern: str | None
) -> dict[str | None, ArrayInfo]:
    if pattern:
        candidates = _matching(path, arrays, pattern, "--image_dataset")
    else:
        # A name counts for more than a type: beside float images, an array of bytes is their masks.
        named = [array for array in arrays if len(array.shape) > 1 and _says(array, _IMAGE_WORDS)]
        candidates = (
            [array for array in named if len(array.shape) > 2]
            or [array for array in arrays if len(array.shape) in (3, 4) and array.dtype == np.uint8]
            or named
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


def _unflattened(path: str, images: ArrayInfo, given: tuple[int, ...] | None) -> ArrayInfo:
    rows, length = images.shape
    shape = given or _FLAT_SHAPES.get(length)
    if shape is None or math.prod(shape) != length:
        raise NoImagesError(
            f"{path}: if {images} holds flattened images, give --image_shape with sizes that multiply to "
            f"{length}, in the stored order: H,W or H,W,C or C,H,W."
        )
    return images._replace(shape=(rows, *shape))


def _axes(path: str, images: ArrayInfo, given: str | None) -> str:
    shape = images.shape
    if images.dtype.kind not in "biuf" or len(shape) not in (3, 4):
        raise NoImagesError(
            f"{path}: {images} is not an array of numbers with 2 to 4 axes. "
            "Check --input, or name another array with --image_dataset."
        )
    orders = (
        (given,) if given else ("NHWC", "NCHW") if len(shape) == 4 else ("NHW",) * (shape[2] not in (3, 4))
    )
    fitting = [
        axes
        for axes in orders
        if len(axes) == len(shape) and ("C" not in axes or shape[axes.index("C")] in _CHANNELS)
    ]
    if len(fitting) == 1:
        return fitting[0]
    if given:
        raise UsageError(
            f"--axes {given} does not fit {images} in {path}: one letter an axis, and C is 1, 3 or 4."
        )
    example = "NHWC or NCHW" if len(shape) == 4 else "NHW"
    raise UsageError(
        f"{path}: the axis order of {images} is not certain. Give it with --axes, such as {example}."
    )


def _labels(
    path: str, arrays: Sequence[ArrayInfo], images: ArrayInfo, rows: int, pattern: str | None
) -> ArrayInfo | None:
    if pattern:
        named = _matching(path, arrays, pattern, "--label_dataset")
    else:
        named = [array for array in arrays if len(array.shape) <= 2 and _says(array, _LABEL_WORDS)]
        named = [array for array in named if not _says(array, {"name", "names"})]
    split = split_in(images.name)
    own = [array for array in named if split_in(array.name) == split]
    beside = [array for array in own if array.group == images.group]
    # Among groups that are not named like splits, another group's labels belong to another group's images.
    strangers = {
        array.group for array in arrays if array.leaf == images.leaf and array.shape[1:] == images.shape[1:]
    }
    candidates = beside or [array for array in own if array.group not in strangers]
    if not candidates and pattern and len(named) == 1 and named[0].shape[0] == rows:
        candidates = named if split_in(named[0].name) is None and named[0].group not in strangers else []
    if len(candidates) > 1:
        candidates = [array for array in candidates if array.leaf in ("label", "labels")] or candidates
    if len(candidates) > 1:
        raise UsageError(
            f"{path} has several arrays of labels: {_listed(candidates)}. Name one with --label_dataset."
        )
    if not candidates:
        return None
    labels = candidates[0]
    is_usable = math.prod(labels.shape[1:]) == 1 if labels.is_text else labels.dtype.kind in "biuf"
    if labels.shape[0] != rows or len(labels.shape) > 2 or not is_usable:
        raise UsageError(
            f"{path}: {labels} does not hold one label for each of the {rows} images of {images.name}. "
            "Name the right array with --label_dataset."
        )
    return labels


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
