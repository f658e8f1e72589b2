"""COCO's JSON: boxes, outlines, keypoints and captions. Its lists may come in any order."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.arrow import lengths_of, lists, nested, texts, to_list, to_numpy, whole
from beam_pipelines.format.column import ObjectNames
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.text import ascii_of
from beam_pipelines.meaning.boxes import FAULT, OUTLINES, SIZE, box_around, stated_size, stored_boxes
from beam_pipelines.meaning.classes import as_label
from beam_pipelines.tables.annotations.base import GLANCING, Request, floats
from beam_pipelines.tables.annotations.json_items import list_items
from beam_pipelines.tables.annotations.masks import polygon_points
from beam_pipelines.tables.files import text_blocks
from beam_pipelines.tables.sheet import LINE, batches_of, column
from beam_pipelines.tables.spool import Spool
from beam_pipelines.tables.table import CAPTIONS, NAME, TEXT, Table
from beam_pipelines.wording import first_of
from transforms.annotations import AREA, BOX, CROWD, KEYPOINTS, LABEL

_OPENING = re.compile(r'\s*\{.*"(images|annotations|categories|info|licenses)"\s*:', re.DOTALL)
_NAME = re.compile(r'"(file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)*")')
_SIGN = re.compile(r'"(bbox|segmentation|keypoints|caption|categories|images)"\s*:\s*["\[{]')
_MOST_KEYPOINTS = 2000
_MISTAKES = (TypeError, ValueError, KeyError, AttributeError, OverflowError)


def glance(path: str) -> tuple[str, list[str]] | None:
    """`coco` or `captions`, with the names of a few images. The text is searched, and not parsed."""
    if not _OPENING.match(ascii_of(storage.read_range(path, 0, min(storage.stat(path).size, 1 << 16)))):
        return None
    found, signs, rest = list[tuple[str, str]](), set[str](), ""
    for block in text_blocks(path, GLANCING):
        text, rest = rest + block, block[-4096:]
        found += _NAME.findall(text)[:16] if len(found) < 16 else []
        signs.update(_SIGN.findall(text))
        if found and "images" in signs and signs - {"images", "categories"}:
            break
    has_objects = signs & {"bbox", "segmentation"} or ("categories" in signs and "caption" not in signs)
    if not found or "images" not in signs or not (has_objects or signs & {"caption", "keypoints"}):
        return None
    names = [_name({field: json.loads(value, strict=False)}) for field, value in sorted(found, reverse=True)]
    return "captions" if "caption" in signs and not has_objects else "coco", names[:8]


def read_captions(request: Request) -> Table:
    """The first caption of an image is its text, and the column `captions` has all."""
    file = _File(request, lambda note: {TEXT: text if isinstance(text := note.get("caption"), str) else None})
    is_seen = np.zeros(len(file.names), bool)

    def batches() -> Iterator[pa.Table]:
        yield from (batch.select([NAME, LINE]) for batch in file.images)
        for batch, images in file.annotations():
            captions = column(batch, TEXT).cast(pa.string())
            is_first = (
                np.isin(np.arange(len(batch)), np.unique(images, return_index=True)[1]) & ~is_seen[images]
            )
            is_seen[images] = True
            made = {CAPTIONS: lists(captions.drop_null(), to_numpy(captions.is_valid()))}
            yield pa.table(
                made | {TEXT: pc.if_else(is_first, captions, None), NAME: batch[NAME], LINE: batch[LINE]}
            )

    table = request.table(batches())
    table.unused = file.unused
    return table


def read_coco(request: Request) -> Table:
    path, outlined, points = request.found.path, 0, 0

    def row(note: dict[str, Any]) -> dict[str, Any]:
        nonlocal outlined, points
        outlined += bool(note.get("segmentation"))
        try:
            found = _object(note, request.wants_outlines)
        except _MISTAKES as error:
            what = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
            found = _object({"category_id": 0}, True) | {LABEL: None}
            return found | {FAULT: f"an annotation in {storage.basename(path)} {what}"}
        points = max(points, len(found.get(KEYPOINTS, ())))
        return found

    file = _File(request, row)
    labels, names = _categories(path, file.categories, points)
    has_area, unlisted = file.notes.types.get(AREA, {pa.null()}) != {pa.null()}, set[str]()
    if request.wants_outlines and file.notes.rows and not outlined:
        raise UsageError(f"--instance_masks: {path} has boxes, but no outlines. Drop the flag.")

    def objects(batch: pa.Table, counts: Any) -> dict[str, pa.Array]:
        numbers = to_numpy(column(batch, BOX).flatten()).reshape(-1, 4) if len(batch) else np.empty((0, 4))
        ids = to_list(column(batch, LABEL))
        unlisted.update(set(ids) - labels.keys() - {None})
        items = {BOX: nested(stored_boxes(numbers, "xywh")), LABEL: texts([labels.get(id, id) for id in ids])}
        items[CROWD] = column(batch, CROWD).cast(pa.int64())
        if has_area:
            stated = column(batch, AREA).cast(pa.float64(), safe=False)
            items[AREA] = pa.array(floats(to_numpy(pc.coalesce(stated, numbers[:, 2] * numbers[:, 3]))))
        if points:
            items[KEYPOINTS] = nested(_padded(column(batch, KEYPOINTS), points))
        if request.wants_outlines:
            items[OUTLINES] = column(batch, OUTLINES).cast(pa.string())
        return {name: lists(values, counts) for name, values in items.items()}

    def batches() -> Iterator[pa.Table]:
        for batch in file.images:
            empty = objects(pa.table({}), [0] * len(batch))
            yield pa.table(empty | {name: batch[name] for name in batch.column_names if name != "id"})
        for batch, _ in file.annotations():
            own = {name: column(batch, name) for name in (NAME, LINE, FAULT)}
            yield pa.table(objects(batch, [1] * len(batch)) | own)

    table = request.table(batches())
    table.object_names, table.unused = names, [*file.unused, *request.unused_outlines(outlined)]
    if unlisted:
        table.notices.append(f"{path} uses categories that it does not list: {first_of(sorted(unlisted))}.")
    return table


def mirrored(names: Sequence[str]) -> tuple[int, ...]:
    """For each keypoint, its twin by name. Empty if no name says left or right."""
    other = {"left": "right", "right": "left", "l": "r", "r": "l"}
    words = [tuple(re.findall(r"[a-z]+|[^a-z]", re.sub("(?=[A-Z][a-z])", "_", n).lower())) for n in names]
    twins = (tuple(other.get(word, word) for word in name) for name in words)
    flips = tuple(words.index(twin) if twin in words else at for at, twin in enumerate(twins))
    return flips if len(set(words)) == len(words) and flips != tuple(range(len(names))) else ()


class _File:
    """One pass over the file, which leaves its images and its annotations on disk."""

    def __init__(self, request: Request, row: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self._request, self._path, self.categories, self.unused = (
            request,
            request.found.path,
            list[Any](),
            list[Unused](),
        )
        self.images, self.notes = Spool(request.reading.folder), Spool(request.reading.folder)
        try:
            items = list_items(text_blocks(self._path, request.reading))
            for name, pairs in itertools.groupby(items, lambda pair: pair[0]):
                some = (item if isinstance(item, dict) else {} for _, item in pairs)
                if name == "categories":
                    self.categories += some
                elif name == "images":
                    self.images = Spool(self.images.folder, batches_of(map(self._image, some)))
                elif name == "annotations":
                    rows = (row(note) | {"id": _id(note.get("image_id"))} for note in some)
                    self.notes = Spool(self.notes.folder, batches_of(rows))
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self._path} is not valid JSON: {error}. Export it again.") from None
        if not self.images.rows:
            raise UsageError(f"{self._path} lists no images. Export it again.")
        self.names = pa.concat_arrays([whole(batch[NAME]) for batch in self.images])
        hashes = np.concatenate([_hashes(batch) for batch in self.images])
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]
        for at in np.flatnonzero(self._hashes[1:] == self._hashes[:-1]):
            if len(both := set(to_list(self.names.take(self._order[at : at + 2])))) > 1:
                raise UsageError(
                    f"{self._path}: {' and '.join(sorted(both))} have the same id, so it is not known "
                    "whose the annotations are. Give each image its own."
                )

    def annotations(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Those of listed images, with the NAME and the number of each one's image."""
        strays, example = 0, ""
        for batch in self.notes:
            places = np.searchsorted(self._hashes, wanted := _hashes(batch)).clip(max=len(self._hashes) - 1)
            if not (is_listed := self._hashes[places] == wanted).all():
                strays += int(np.count_nonzero(~is_listed))
                example = example or f"image_id {batch['id'][int(is_listed.argmin())].as_py():.40}"
            images = self._order[places[is_listed]]
            yield batch.filter(is_listed).append_column(NAME, self.names.take(images)), images
        if strays:
            where = f"{example} in {storage.basename(self._path)}"
            self.unused.append(Unused("annotation of an unlisted image", strays, where))

    def _image(self, image: dict[str, Any]) -> dict[str, Any]:
        if "id" not in image or not (name := _name(image)):
            raise UsageError(f"{self._path}: an image lacks an id or a file_name: {image!s:.80}. Correct it.")
        row = {"id": _id(image["id"]), NAME: self._request.name(name)}
        is_whole = type(image["id"]) is int and abs(image["id"]) < 1 << 63
        size = stated_size(image.get("width"), image.get("height"))
        return row | {SIZE: size} | ({"image_id": image["id"]} if is_whole else {})


def _hashes(batch: pa.Table) -> np.ndarray:
    return np.array(list(map(hash, to_list(batch["id"]))), np.int64)


def _name(image: dict[str, Any]) -> str:
    """LVIS has only the address, which ends in the folder and the name."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url") or "").split("/")[-2:])
    return name.replace("\\", "/") if isinstance(name, str) else ""


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(value).removesuffix(".0")


def _categories(path: str, categories: list[Any], points: int) -> tuple[dict[str, str], ObjectNames]:
    """The label of each id, which is its name unless the id is a whole number, and what the file names."""
    labels, classes, skeletons = {}, dict[int, str](), set()
    for category in categories:
        if "id" not in category:
            raise UsageError(f"{path}: a category has no id. Correct it.")
        id = _id(category["id"])
        name, label = str(category.get("name", id)), as_label(id)
        labels[id] = id if isinstance(label, int) else name
        if isinstance(label, int) and classes.setdefault(label, name) != name:
            raise UsageError(f"{path}: category {id} is both {classes[label]!r} and {name!r}.")
        if isinstance(named := category.get("keypoints"), list) and named:
            skeletons.add(tuple(map(str, named)))
    is_named = len(skeletons) == 1 and len(min(skeletons)) == points
    keypoints = min(skeletons) if is_named else tuple(map(str, range(points)))
    return labels, ObjectNames(classes, keypoints, mirrored(keypoints))


def _object(note: dict[str, Any], outlines: bool) -> dict[str, Any]:
    found: dict[str, Any] = {LABEL: _id(note["category_id"]), CROWD: int(note.get("iscrowd") in (1, "1"))}
    outline, area = note.get("segmentation"), note.get("area")
    if note.get("keypoints"):
        found[KEYPOINTS] = points = floats(note["keypoints"]).reshape(-1, 3)
        if len(points) > _MOST_KEYPOINTS:
            raise ValueError(f"it has over {_MOST_KEYPOINTS:,} keypoints")
    if box := list(map(float, note.get("bbox") or ())):
        if len(box) != 4:
            raise ValueError(f"its bbox has {len(box)} numbers")
    elif KEYPOINTS in found or (outline and isinstance(outline, list)):
        has_outline = outline and isinstance(outline, list)
        around = np.concatenate(polygon_points(outline)) if has_outline else points[points[:, 2] > 0, :2]
        left, top, right, bottom = box_around(around)
        box = [left, top, right - left, bottom - top]
    found[BOX] = box or [math.nan] * 4
    found[AREA] = float(area) if isinstance(area, int | float) and area >= 0 else None
    return found | ({OUTLINES: json.dumps(outline, separators=(",", ":"))} if outlines else {})


def _padded(keypoints: pa.Array, count: int) -> np.ndarray:
    """Each object gets `count` points, of which those that it lacks are zeros."""
    points = np.zeros((len(keypoints), count, 3), np.float32)
    if keypoints.null_count < len(keypoints):
        points[np.arange(count) < lengths_of(keypoints)[:, None]] = to_numpy(keypoints.flatten())
    return points
