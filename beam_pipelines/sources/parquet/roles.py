"""Which columns of a Parquet file mean what, judged by their types, their names and the first rows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import NoImagesError
from beam_pipelines.sources.fields import LABEL_NAMES, MOST_NUMBERS, MOST_TEXT_BYTES, field_name
from beam_pipelines.sources.parquet.files import File, Leaf
from beam_pipelines.sources.parquet.objects import BOX_NAMES, Objects
from beam_pipelines.sources.splits import words
from beam_pipelines.sources.streams import refusing_damage
from beam_pipelines.wording import first_of, suggestion
from transforms.decoding import read_header
from transforms.errors import BadImage
from transforms.headers import sniff

NONE = "none"
_IMAGE_NAMES = ("image", "img", "pixel_values", "jpg", "png")
_KEY_NAMES = ("key", "file_name", "filename", "image_name")
_MASK_WORDS = {"annotation", "annotations", "label", "labels", "mask", "masks", "seg", "segmentation"}
_PROBED_ROWS = 16


@dataclass(frozen=True)
class Roles:
    image: Leaf
    key: Leaf | None
    label: Leaf | None
    tags: Leaf | None
    """A list of classes, which becomes multi-hot attributes."""
    mask: Leaf | None
    """One of class ids, or a list with one for each object."""
    objects: Objects | None
    fields: dict[str, Leaf]
    unused: list[str]

    @property
    def scanned(self) -> list[Leaf]:
        leaves = [self.key, self.label, *self.fields.values(), *(self.objects.leaves if self.objects else ())]
        return list(dict.fromkeys(filter(None, leaves)))

    def fields_of(self, row: dict[str, Any]) -> dict[str, Any] | None:
        values = {name: _plain(leaf, leaf.of(row)) for name, leaf in self.fields.items()}
        fields = {name: value for name, value in values.items() if value is not None}
        return (fields | self.objects.fields(row) if self.objects else fields) or None


def find_roles(file: File, options: SourceOptions) -> Roles:
    """Raises UsageError instead of guessing. The convention of the boxes is not settled yet."""

    def choose(flag: str, able: Sequence[Leaf], what: str, usual: Sequence[Leaf]) -> Leaf | None:
        """The leaf that a flag names among those `able` to hold `what`, or else the only usual one."""
        names = {leaf.name: leaf for leaf in able}
        if (given := getattr(options, flag)) is None and len(usual) > 1:
            raise UsageError(
                f"{file.path} has {what} in several columns: {first_of(usual)}. Name one with --{flag}."
            )
        if given not in (None, NONE, *names):
            raise UsageError(
                f"--{flag} {given}: the columns of {file.path} that can hold {what} are "
                f"{first_of(able) or 'none'}.{suggestion(given, names)}"
            )
        return names.get(given) if given else next(iter(usual), None)

    pictures = _pictures(file)
    masks = [leaf for leaf, data in pictures.items() if _is_mask(leaf, data)]
    single = [leaf for leaf in pictures if not leaf.depth]
    photos = [leaf for leaf in single if leaf not in masks] or single
    binary = [leaf for leaf in file.leaves if leaf.kind == "bytes" and not leaf.depth]
    if not single and not (options.image_feature and binary):
        raise NoImagesError(
            f"{file.path} has no column with an image file in each row (its columns are "
            f"{first_of(list(dict.fromkeys(leaf.keys[0] for leaf in file.leaves)))}). If it lists images "
            "that are elsewhere, give those as --input, and it as --label_file."
        )
    image = choose("image_feature", binary, "images", _named(photos, _IMAGE_NAMES) or photos)
    if image is None:
        raise UsageError(f"--image_feature {NONE} leaves nothing of {file.path}.")

    numbers = [leaf for leaf in file.leaves if leaf.kind in ("int", "float") and leaf.depth == 2]
    box = choose("box_feature", numbers, "boxes", [leaf for leaf in numbers if leaf.keys[-1] in BOX_NAMES])
    objects = Objects.beside(box, file.leaves) if box else None
    others = [leaf for leaf in pictures if leaf != image and leaf.depth <= bool(objects)]
    mask = choose("mask_feature", others, "masks", [leaf for leaf in others if leaf in masks])

    free = [leaf for leaf in file.leaves if not objects or leaf not in (box, *objects.members.values())]
    plain = [leaf for leaf in free if leaf.kind in ("int", "text") and not leaf.depth]
    lists = [leaf for leaf in free if leaf.classes and leaf.depth == 1 and not leaf.keys[1:]]
    classes = [leaf for leaf in plain if leaf.classes]
    usual = _named(classes + lists, LABEL_NAMES) or classes or _named(plain, LABEL_NAMES)[:1]
    label = choose("label_feature", plain + lists, "classes", usual)
    paths = [leaf for leaf in plain if leaf.keys == (*image.keys[:-1], "path") and leaf.keys[1:]]
    usual = [leaf for leaf in _named(plain, _KEY_NAMES) + paths if _is_distinct(file, leaf)]
    key = choose("key_feature", plain, "keys", usual[:1])

    files = {leaf.keys[:-1] for leaf in file.leaves if leaf.keys[1:] and leaf.keys[-1] == "bytes"}
    rest = [
        leaf
        for leaf in free
        if leaf not in (image, mask, label, key, *(objects.size if objects else ()))
        and not (leaf.keys[-1] == "path" and leaf.keys[:-1] in files)
        and leaf.name != "__index_level_0__"  # Left by pandas.
    ]
    # A field would not lose its items when objects are dropped.
    of_objects = [leaf for leaf in rest if box and box.keys[1:] and leaf.keys[0] == box.keys[0]]
    small = [leaf for leaf in rest if leaf not in of_objects and _is_small(file, leaf)]
    return Roles(
        image,
        key,
        label if label and not label.depth else None,
        label if label and label.depth else None,
        mask,
        objects,
        {field_name(leaf.name): leaf for leaf in small},
        list(dict.fromkeys(leaf.name for leaf in rest if leaf not in small)),
    )


def _named(leaves: Sequence[Leaf], names: Sequence[str]) -> list[Leaf]:
    return [leaf for name in names for leaf in leaves if leaf.name.lower() == name]


def _pictures(file: File) -> dict[Leaf, bytes]:
    """The leaves that hold image files, each with one of them."""
    leaves = [leaf for leaf in file.leaves if leaf.kind == "bytes" and leaf.depth <= 1]
    rows = list(itertools.islice(file.first_rows(leaves), _PROBED_ROWS)) if leaves else []
    if leaves and not rows:
        with refusing_damage(file.path, "Parquet"):
            next(file.values(file.rows.index(max(file.rows)), leaves))
    found = {}
    for row, leaf in itertools.product(rows, leaves):
        for data in leaf.of(row) or () if leaf.depth else [leaf.of(row)]:
            if data and sniff(data):
                found[leaf] = data
    return {leaf: found[leaf] for leaf in leaves if leaf in found}


def _is_mask(leaf: Leaf, data: bytes) -> bool:
    """Named like one, and stored with one number a pixel: grey, or a palette's index."""
    if _MASK_WORDS.intersection(word.lower() for word in words(leaf.name)):
        with contextlib.suppress(BadImage):
            header = read_header(data)
            return data[25] in (0, 3) if header.format == "png" else header.format == "tiff"
    return False


def _is_distinct(file: File, leaf: Leaf) -> bool:
    values = [leaf.of(row) for row in itertools.islice(file.first_rows([leaf], 1024), 1024)]
    return len(set(values) - {None, ""}) == len(values)


def _is_small(file: File, leaf: Leaf) -> bool:
    if leaf.kind in (None, "bytes") or leaf.depth > 1:
        return False
    values, size = file.per_row(leaf)
    return values <= MOST_NUMBERS and size <= MOST_TEXT_BYTES


def _plain(leaf: Leaf, value: Any) -> Any:
    if value is None:
        return None
    if not leaf.depth:
        return {"int": int, "float": float}.get(leaf.kind or "", str)(value)
    if leaf.kind == "text":
        return ["" if item is None else str(item) for item in value]
    if leaf.kind == "int" and None not in value:
        return np.array(value).astype(np.int64)
    with np.errstate(over="ignore"):
        return np.array(value, np.float32)
