"""COCO's JSON: boxes, outlines, keypoints and captions. Its lists may come in any order."""

from __future__ import annotations

import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.arrow import lengths_of, lists, nested, texts, to_list, to_numpy, whole
from beam_pipelines.format.column import ObjectNames
from beam_pipelines.format.manifest import Unused
from beam_pipelines.meaning.boxes import (
    FAULT,
    FURTHEST_SHARE,
    OUTLINES,
    RELATIVE,
    SIZE,
    are_relative,
    around_turned,
    box_around,
    coco_or_other,
    corners,
    reading_of,
    stated_size,
    stored_boxes,
)
from beam_pipelines.meaning.classes import as_label
from beam_pipelines.meaning.keypoints import MOST_KEYPOINTS, all_names, mirrored, numbered
from beam_pipelines.tables.annotations.base import GLANCING, Request, floats
from beam_pipelines.tables.annotations.json_items import list_items
from beam_pipelines.tables.annotations.masks import polygon_points, run_lengths
from beam_pipelines.tables.annotations.shapes import MISTAKES
from beam_pipelines.tables.files import text_blocks
from beam_pipelines.tables.sheet import LINE, batches_of, column
from beam_pipelines.tables.spool import Spool
from beam_pipelines.tables.table import CAPTIONS, NAME, TEXT, Table
from beam_pipelines.wording import first_of
from transforms.annotations import AREA, BOX, CROWD, KEYPOINTS, LABEL

_LISTS = ("images", "annotations", "categories")
_OPENING = re.compile(r'"(images|annotations|categories|info|licenses)"\s*:')
_LONGEST_PREAMBLE = 64 << 20
_NAME = re.compile(r'"(file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)*")')
_SIGN = re.compile(r'"(bbox|segmentation|keypoints|caption|categories|images)"\s*:\s*["\[{]')
_YES = (1, "1", "true", "True")
_AROUND, _ROTATION = "around", "rotation"
"""The corners of an object that states no box, and the degrees by which CVAT turns a box."""


def glance(path: str) -> tuple[str, list[str]] | None:
    """`coco` or `captions`, with the names of a few images. The text is searched, and not parsed."""
    found, signs, rest = list[tuple[str, str]](), set[str](), ""
    preamble, has_opened = 0, False
    for block in text_blocks(path, GLANCING):
        text, rest = rest + block, (rest + block)[-4096:]
        if not (has_opened := has_opened or bool(_OPENING.search(text))):
            if (preamble := preamble + len(block)) > _LONGEST_PREAMBLE:
                return None
            continue
        found += _NAME.findall(text)[:16] if len(found) < 16 else []
        signs.update(_SIGN.findall(text))
        if found and "images" in signs and signs - {"images", "categories"}:
            break
    has_objects = signs & {"bbox", "segmentation"} or ("categories" in signs and "caption" not in signs)
    is_cut_short = "images" in signs and not rest.rstrip().endswith(("}", "]"))
    if (
        not found
        or "images" not in signs
        or not (has_objects or is_cut_short or signs & {"caption", "keypoints"})
    ):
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
    path, outlined, points, furthest = request.found.path, 0, dict[str, int](), 0.0
    wants_outlines = request.wants_outlines

    def row(note: dict[str, Any]) -> dict[str, Any]:
        nonlocal outlined, furthest
        outlined += bool(note.get("segmentation"))
        try:
            found = _object(note, wants_outlines)
            if furthest <= FURTHEST_SHARE and (KEYPOINTS in found or OUTLINES in found):
                furthest = _furthest(note, found)
        except MISTAKES as error:
            what = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
            found = _object({"category_id": 0}, True) | {LABEL: None}
            return found | {FAULT: f"an annotation in {storage.basename(path)} {what}"}
        if KEYPOINTS in found:
            points[found[LABEL]] = max(points.get(found[LABEL], 0), len(found[KEYPOINTS]))
        return found

    file = _File(request, row)
    labels, classes = _categories(path, file.categories)
    keypoints, places = _skeletons(file.categories, points)
    if request.wants_outlines and file.notes.rows and not outlined:
        raise UsageError(f"--instance_masks: {path} has boxes, but no outlines. Drop the flag.")
    format, is_relative = _convention(file, request)
    if is_relative and furthest > FURTHEST_SHARE:
        raise UsageError(f"{path} has boxes from 0 to 1, but keypoints or outlines in pixels. Correct it.")
    has_area = file.notes.types.get(AREA, {pa.null()}) != {pa.null()} and not is_relative
    unlisted = set[str]()

    def objects(batch: pa.Table, counts: Any) -> dict[str, pa.Array]:
        stated, ids = corners(_rows_of_four(batch, BOX), format), to_list(column(batch, LABEL))
        turned = around_turned(stated, _numbers(batch, _ROTATION, 0))
        boxes = np.where(np.isnan(stated).all(axis=1)[:, None], _rows_of_four(batch, _AROUND), turned)
        unlisted.update(set(ids) - labels.keys() - {None})
        items = {BOX: nested(stored_boxes(boxes, "xyxy")), LABEL: texts([labels.get(id, id) for id in ids])}
        items[CROWD] = column(batch, CROWD).cast(pa.int64())
        if has_area:
            with np.errstate(all="ignore"):
                areas = _numbers(batch, AREA, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
            items[AREA] = pa.array(floats(areas))
        if keypoints:
            items[KEYPOINTS] = nested(_placed(column(batch, KEYPOINTS), ids, places, len(keypoints)))
        if request.wants_outlines:
            items[OUTLINES] = column(batch, OUTLINES).cast(pa.string())
        return {name: lists(values, counts) for name, values in items.items()}

    def batches() -> Iterator[pa.Table]:
        for batch in file.images:
            own = {name: batch[name] for name in batch.column_names if name != "id"}
            own |= {RELATIVE: pa.repeat(1, len(batch))} if is_relative else {}
            yield pa.table(objects(pa.table({}), [0] * len(batch)) | own)
        for batch, _ in file.annotations():
            own = {name: column(batch, name) for name in (NAME, LINE, FAULT)}
            yield pa.table(objects(batch, [1] * len(batch)) | own)

    table = request.table(batches())
    table.object_names = ObjectNames(classes, keypoints, mirrored(keypoints))
    table.unused = [*file.unused, *request.unused_outlines(outlined)]
    if format != "xywh" or is_relative:
        table.notices.append(f"Took the boxes in {table.name} as {reading_of(format, is_relative)}.")
    if unlisted:
        table.notices.append(f"{path} uses categories that it does not list: {first_of(sorted(unlisted))}.")
    return table


def _convention(file: _File, request: Request) -> tuple[str, bool]:
    """That of the first boxes, and whether they go from 0 to 1. Converters often get COCO's own wrong."""
    batch = file.notes[0] if file.notes.rows else pa.table({"id": texts([])})
    numbers, (images, is_listed) = _rows_of_four(batch, BOX), file.images_of(batch)
    usable = is_listed & np.isfinite(numbers).all(axis=1)
    boxes, sizes, areas = numbers[usable], file.sizes[images[usable]], _numbers(batch, AREA, np.nan)[usable]
    format = request.box_format or coco_or_other(request.found.path, boxes, sizes, areas, is_declared=True)
    return format, are_relative(boxes)


class _File:
    """One pass over the file, which leaves its images and its annotations on disk."""

    def __init__(self, request: Request, row: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self._request, self._path, self._row = request, request.found.path, row
        self.categories, self.unused = list[Any](), list[Unused]()
        self.images, self.notes = Spool(request.reading.folder), Spool(request.reading.folder)
        try:
            found = list_items(text_blocks(self._path, request.reading), _LISTS)
            for name, pairs in itertools.groupby(found, operator.itemgetter(0)):
                some = (item if isinstance(item, dict) else {} for _, items in pairs for item in items)
                if name == "categories":
                    self.categories += some
                elif name == "images":
                    self.images = Spool(self.images.folder, batches_of(map(self._image, some)))
                elif name == "annotations":
                    self.notes = Spool(self.notes.folder, batches_of(map(self._note, some)))
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self._path} is not valid JSON: {error}. Export it again.") from None
        if not self.images.rows:
            raise UsageError(f"{self._path} lists no images. Export it again.")
        self.names = pa.concat_arrays([whole(batch[NAME]) for batch in self.images])
        self.sizes = np.concatenate([to_numpy(whole(b[SIZE]).flatten()) for b in self.images]).reshape(-1, 2)
        hashes = np.concatenate([_hashes(batch) for batch in self.images])
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]
        for at in np.flatnonzero(self._hashes[1:] == self._hashes[:-1]):
            if len(both := set(to_list(self.names.take(self._order[at : at + 2])))) > 1:
                raise UsageError(
                    f"{self._path}: {' and '.join(sorted(both))} have the same id, so it is not known "
                    "whose the annotations are. Give each image its own."
                )

    def images_of(self, notes: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The number of each annotation's image, and whether the file lists that image at all."""
        places = np.searchsorted(self._hashes, wanted := _hashes(notes)).clip(max=len(self._hashes) - 1)
        return self._order[places], self._hashes[places] == wanted

    def annotations(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Those of listed images, with the NAME and the number of each one's image."""
        strays, example = 0, ""
        for batch in self.notes:
            images, is_listed = self.images_of(batch)
            if not is_listed.all():
                strays += int(np.count_nonzero(~is_listed))
                example = example or f"image_id {batch['id'][int(is_listed.argmin())].as_py():.40}"
            images = images[is_listed]
            yield batch.filter(is_listed).append_column(NAME, self.names.take(images)), images
        if strays == self.notes.rows > 0:
            raise UsageError(
                f"{self._path}: none of COCO's annotations is about an image that it lists. The first has "
                f"{example}. Export it again."
            )
        if strays:
            where = f"{example} in {storage.basename(self._path)}"
            self.unused.append(Unused("annotation of an unlisted image", strays, where))

    def _note(self, note: dict[str, Any]) -> dict[str, Any]:
        row = self._row(note)
        row["id"] = _id(note.get("image_id"))
        return row

    def _image(self, image: dict[str, Any]) -> dict[str, Any]:
        if "id" not in image or not (name := _name(image)):
            raise UsageError(f"{self._path}: an image lacks an id or a file_name: {image!s:.80}. Correct it.")
        row = {"id": _id(image["id"]), NAME: self._request.name(name)}
        is_whole = re.fullmatch(r"-?\d{1,19}", row["id"], re.ASCII) and abs(int(row["id"])) < 1 << 63
        size = stated_size(image.get("width"), image.get("height"))
        return row | {SIZE: size} | ({"image_id": int(row["id"])} if is_whole else {})


def _hashes(batch: pa.Table) -> np.ndarray:
    return np.array(list(map(hash, to_list(batch["id"]))), np.int64)


def _name(image: dict[str, Any]) -> str:
    """LVIS has only the address, which ends in the folder and the name."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url") or "").split("/")[-2:])
    return name.replace("\\", "/") if isinstance(name, str) else ""


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(value).removesuffix(".0")


def _categories(path: str, categories: list[Any]) -> tuple[dict[str, str], dict[int, str]]:
    """The label of each id, which is its name unless the id is a whole number, and each number's name."""
    labels, classes = {}, dict[int, str]()
    for category in categories:
        if "id" not in category:
            raise UsageError(f"{path}: a category has no id. Correct it.")
        id = _id(category["id"])
        name, label = str(category.get("name", id)), as_label(id)
        labels[id] = id if isinstance(label, int) else name
        if isinstance(label, int) and classes.setdefault(label, name) != name:
            raise UsageError(f"{path}: category {id} is both {classes[label]!r} and {name!r}.")
    return labels, classes


def _skeletons(categories: list[Any], points: dict[str, int]) -> tuple[tuple[str, ...], dict[str, list[int]]]:
    """The names of all keypoints, and the places of each category's. `points` has how many each uses."""
    named = {
        _id(category["id"]): tuple(map(str, names))
        for category in categories
        if points and isinstance(names := category.get("keypoints"), list) and names
        if len(set(map(str, names))) == len(names) <= MOST_KEYPOINTS
    }
    only = min(named.values()) if len(set(named.values())) == 1 else ()
    for id, count in sorted(points.items()):
        if len(named.setdefault(id, only if len(only) == count else ())) < count:
            named[id] = numbered(count)
    places = {name: at for at, name in enumerate(all_names(named.values()))}
    return tuple(places), {id: [places[name] for name in names] for id, names in named.items()}


def _object(note: dict[str, Any], outlines: bool) -> dict[str, Any]:
    """A region that is to be ignored becomes a crowd, which COCO's evaluation treats in the same way."""
    is_crowd = note.get("iscrowd") in _YES or note.get("ignore") in _YES
    found: dict[str, Any] = {LABEL: _id(note["category_id"]), CROWD: int(is_crowd)}
    outline, attributes = note.get("segmentation"), note.get("attributes")
    if note.get("keypoints"):
        found[KEYPOINTS] = points = floats(note["keypoints"]).reshape(-1, 3)
        if len(points) > MOST_KEYPOINTS:
            raise ValueError(f"it has over {MOST_KEYPOINTS:,} keypoints")
    if any(box := list(map(float, note.get("bbox") or ()))):
        if len(box) != 4:
            raise ValueError(f"its bbox has {len(box)} numbers")
        found[BOX] = box
    elif outline and isinstance(outline, dict):
        found[_AROUND] = box_around(_run_corners(outline))
    elif outline:
        found[_AROUND] = box_around(np.concatenate(polygon_points(outline)))
    elif KEYPOINTS in found:
        found[_AROUND] = box_around(points[points[:, 2] > 0, :2].astype(float))
    elif box:
        found[_AROUND] = [0.0] * 4
    if degrees := (isinstance(attributes, dict) and attributes.get("rotation")) or note.get("rotation"):
        found[_ROTATION] = float(degrees)
    try:
        found[AREA] = area if (area := float(note["area"])) >= 0 else None
    except (KeyError, TypeError, ValueError):
        found[AREA] = None
    if outlines:
        found[OUTLINES] = json.dumps(outline, separators=(",", ":"))
    return found


def _furthest(note: dict[str, Any], found: dict[str, Any]) -> float:
    """The largest coordinate among what is stored beside the box."""
    points = [found[KEYPOINTS][:, :2]] if KEYPOINTS in found else []
    if OUTLINES in found and (outline := note.get("segmentation")):
        if isinstance(outline, dict):
            return 0 if BOX in found else math.inf
        points += polygon_points(outline)
    return max((float(some.max(initial=0)) for some in points), default=0)


def _run_corners(runs: dict[str, Any]) -> np.ndarray:
    """The corners of the box around a mask of run lengths, which go down one column after another."""
    counts = np.array(run_lengths(runs["counts"]), np.int64)
    ends, lengths, height = counts.cumsum()[1::2], counts[1::2], max(int(runs["size"][0]), 1)
    left, top = np.divmod((ends - lengths)[lengths > 0], height)
    right, bottom = np.divmod(ends[lengths > 0] - 1, height)
    wraps = left < right
    return np.r_[np.c_[left, top * ~wraps], np.c_[right + 1, np.where(wraps, height, bottom + 1)]].astype(
        float
    )


def _rows_of_four(batch: pa.Table, name: str) -> np.ndarray:
    """A blank is a row of NaN."""
    rows, cells = np.full((len(batch), 4), np.nan), column(batch, name)
    if cells.null_count < len(cells):
        rows[to_numpy(cells.is_valid())] = to_numpy(cells.flatten()).reshape(-1, 4)
    return rows


def _numbers(batch: pa.Table, name: str, blank: Any) -> np.ndarray:
    numbers = to_numpy(column(batch, name).cast(pa.float64()))
    return np.where(np.isnan(numbers), blank, numbers)


def _placed(keypoints: pa.Array, ids: list[str], places: dict[str, list[int]], count: int) -> np.ndarray:
    """Each object gets `count` points, of which those that it lacks are zeros."""
    points = np.zeros((len(keypoints), count, 3), np.float32)
    if keypoints.null_count < len(keypoints):
        lengths = lengths_of(keypoints)
        at = [
            place for id, length in zip(ids, lengths, strict=True) if length for place in places[id][:length]
        ]
        points[np.repeat(np.arange(len(points)), lengths), at] = to_numpy(keypoints.flatten())
    return points
