"""COCO's JSON: boxes, outlines, keypoints and captions."""

from __future__ import annotations

import codecs
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.text import as_text
from beam_pipelines.tables.annotations.base import (
    Found,
    Parsed,
    box_around,
    floats,
    object_columns,
    stated_size,
    unused_outlines,
)
from beam_pipelines.tables.annotations.check import FAULT, OUTLINES, SIZE
from beam_pipelines.tables.annotations.masks import polygon_points
from beam_pipelines.tables.cells import as_label
from beam_pipelines.wording import first_of
from transforms.annotations import AREA, CROWD, KEYPOINTS

STREAMED_FROM = 32 << 20
"""A smaller file is parsed whole, which is quicker, and takes NaN and any encoding."""
_OPENING = re.compile(r'\s*\{.*"(images|annotations|categories)"\s*:\s*\[', re.DOTALL)
_MOST_KEYPOINTS = 2000
_MISTAKES = (TypeError, ValueError, KeyError, AttributeError, OverflowError)

Items = Callable[[str], Iterator[Any]]


class _Object(NamedTuple):
    box: Sequence[float]
    label: int | str
    crowd: int
    area: float | None
    keypoints: np.ndarray | None
    outline: str


def glance(path: str) -> tuple[str, list[str]] | None:
    """`coco` or `captions`, with the names of a few images. None for any other JSON."""
    head = storage.read_range(path, 0, min(storage.stat(path).size, 1 << 16))
    if not _OPENING.match(as_text(head).removeprefix("ï»¿")):
        return None
    items = _open(path)
    images = [image for image in itertools.islice(items("images"), 8) if isinstance(image, dict)]
    names = [name for image in images if (name := _name(image))]
    notes = itertools.islice(items("annotations"), 100 if names else 0)
    keys = {key for note in notes if isinstance(note, dict) for key in note}
    if names and keys & {"bbox", "segmentation", "keypoints"}:
        return "coco", names
    if names and not keys and any(True for _ in items("categories")):
        return "coco", names
    return ("captions", names) if "caption" in keys else None


def read_captions(found: Found) -> Parsed:
    """The first caption of an image is its text, and the column `captions` has all."""
    items = _open(found.path)
    parsed, names = _images(found, items)
    for name, note in _annotations(found, items, names, parsed):
        if isinstance(caption := note.get("caption"), str):
            parsed.images[name].setdefault("captions", []).append(caption)
    parsed.images = {name: {"captions": of.get("captions")} for name, of in parsed.images.items()}
    return parsed


def read_coco(found: Found, outlines: bool) -> Parsed:
    items = _open(found.path)
    parsed, names = _images(found, items)
    labels, skeletons = _categories(found.path, items, parsed)
    objects: dict[str, list[_Object]] = defaultdict(list)
    outlined = 0
    for name, note in _annotations(found, items, names, parsed):
        outlined += bool(note.get("segmentation"))
        try:
            objects[name].append(_object(note, labels, outlines))
        except _MISTAKES as error:
            what = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
            parsed.images[name][FAULT] = f"an annotation in {storage.basename(found.path)} {what}"
    parsed.unused += [] if outlines else unused_outlines(outlined, found)
    every = [one for some in objects.values() for one in some]
    if outlines and every and all(one.outline in ("[]", "null") for one in every):
        raise UsageError(f"--instance_masks: {found.path} has boxes, but no outlines. Drop the flag.")
    if unnamed := sorted({one.label for one in every} - set(labels.values()), key=str):
        parsed.notices.append(f"{found.path} uses categories that it does not list: {first_of(unnamed)}.")
    points = max((len(one.keypoints) for one in every if one.keypoints is not None), default=0)
    if points:
        named = len(skeletons) == 1 and len(min(skeletons)) == points
        parsed.keypoints = min(skeletons) if named else tuple(map(str, range(points)))
        parsed.flips = mirrored(parsed.keypoints)
    has_area = any(one.area is not None for one in every)
    for name, columns in parsed.images.items():
        columns |= _columns(objects.pop(name, []), points, has_area, outlines)
    parsed.empty = _columns([], points, has_area, outlines)
    return parsed


def mirrored(names: Sequence[str]) -> tuple[int, ...]:
    """For each keypoint, its twin by name. Empty if no name says left or right."""
    other = {"left": "right", "right": "left", "l": "r", "r": "l"}
    words = [tuple(re.findall(r"[a-z]+|[^a-z]", re.sub("(?=[A-Z][a-z])", "_", n).lower())) for n in names]
    twins = (tuple(other.get(word, word) for word in name) for name in words)
    flips = tuple(words.index(twin) if twin in words else at for at, twin in enumerate(twins))
    return flips if len(set(words)) == len(words) and flips != tuple(range(len(names))) else ()


def _open(path: str) -> Items:
    """What gives the items of one of the file's lists."""

    def streamed(name: str) -> Iterator[Any]:
        import ijson

        with storage.open_read(path) as file:
            file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
            try:
                yield from ijson.items(file, f"{name}.item", use_float=True)
            except (ijson.JSONError, ValueError) as error:
                raise _not_json(path, error) from None

    if storage.stat(path).size >= STREAMED_FROM:
        return streamed
    try:
        whole = json.loads(as_text(storage.read(path)))
    except (ValueError, RecursionError) as error:
        raise _not_json(path, error) from None
    lists = {name: value for name, value in whole.items() if isinstance(value, list)}
    return lambda name: iter(lists.get(name, ()))


def _not_json(path: str, error: Exception) -> UsageError:
    reason = str(error).partition("\n")[0].rstrip(".")
    return UsageError(f"{path} is not valid JSON: {reason}. Export it again, or give --annotations none.")


def _name(image: dict[str, Any]) -> str:
    """LVIS has only the address, which ends in the folder and the name."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url") or "").split("/")[-2:])
    return name.replace("\\", "/") if isinstance(name, str) else ""


def _images(found: Found, items: Items) -> tuple[Parsed, dict[str, str]]:
    """Also the name of each id."""
    parsed = Parsed()
    names: dict[str, str] = {}
    for number, image in enumerate(items("images"), 1):
        if not isinstance(image, dict) or "id" not in image or not (name := _name(image)):
            raise UsageError(f"{found.path}: image number {number} lacks an id or a file_name. Correct it.")
        name = name.rpartition("/")[2] if found.flat else name
        if names.setdefault(_id(image["id"]), name) != name:
            raise UsageError(
                f"{found.path}: {names[_id(image['id'])]} and {name} have the same id, so it is not known "
                "whose the annotations are. Give each image its own."
            )
        columns: dict[str, Any] = {SIZE: stated_size(image.get("width"), image.get("height"))}
        if type(image["id"]) is int and abs(image["id"]) < 1 << 63:
            columns["image_id"] = image["id"]
        if parsed.images.setdefault(name, columns).get("image_id") != columns.get("image_id"):
            parsed.images[name][FAULT] = f"{storage.basename(found.path)} lists it twice, with different ids"
    return parsed, names


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(value).removesuffix(".0")


def _annotations(
    found: Found, items: Items, names: dict[str, str], parsed: Parsed
) -> Iterator[tuple[str, dict[str, Any]]]:
    strays, example = 0, ""
    for note in items("annotations"):
        image = _id(note.get("image_id") if isinstance(note, dict) else None)
        if image in names:
            yield names[image], note
        else:
            strays, example = strays + 1, example or f"image_id {image:.40} in {storage.basename(found.path)}"
    if strays:
        parsed.unused.append(Unused("annotation of an unlisted image", strays, example))


def _categories(path: str, items: Items, parsed: Parsed) -> tuple[dict[str, int | str], set[tuple[str, ...]]]:
    """The label of each id, and the different lists of keypoints."""
    labels, skeletons = {}, set()
    for category in items("categories"):
        if not isinstance(category, dict) or "id" not in category:
            raise UsageError(f"{path}: a category has no id. Correct it.")
        id = _id(category["id"])
        name, label = str(category.get("name", id)), as_label(id)
        labels[id] = label if isinstance(label, int) else name
        if isinstance(label, int) and parsed.classes.setdefault(label, name) != name:
            raise UsageError(f"{path}: category {id} is both {parsed.classes[label]!r} and {name!r}.")
        if isinstance(points := category.get("keypoints"), list) and points:
            skeletons.add(tuple(map(str, points)))
    return labels, skeletons


def _object(note: dict[str, Any], labels: dict[str, int | str], outlines: bool) -> _Object:
    points, outline = None, note.get("segmentation")
    if note.get("keypoints"):
        points = floats(note["keypoints"]).reshape(-1, 3)
        if len(points) > _MOST_KEYPOINTS:
            raise ValueError(f"it has over {_MOST_KEYPOINTS:,} keypoints")
    if bbox := note.get("bbox"):
        if len(bbox) != 4:
            raise ValueError(f"its bbox has {len(bbox)} numbers")
        x, y, width, height = map(float, bbox)
        box: Sequence[float] = (x, y, x + width, y + height)
    elif outline and isinstance(outline, list):
        box = box_around(np.concatenate(polygon_points(outline)))
    else:
        box = (math.nan,) * 4 if points is None else box_around(points[points[:, 2] > 0, :2])
    id, area = _id(note["category_id"]), note.get("area")
    label = labels[id] if id in labels else as_label(id)
    return _Object(
        box,
        id if label is None else label,
        int(note.get("iscrowd") in (1, "1")),
        float(area) if isinstance(area, int | float) and area >= 0 else None,
        points,
        json.dumps(outline, separators=(",", ":")) if outlines else "",
    )


def _columns(objects: list[_Object], points: int, has_area: bool, outlines: bool) -> dict[str, Any]:
    columns = object_columns([one.box for one in objects], [one.label for one in objects])
    columns[CROWD] = np.array([one.crowd for one in objects], np.int64)
    if has_area:
        columns[AREA] = floats([_box_area(one.box) if one.area is None else one.area for one in objects])
    if points:
        columns[KEYPOINTS] = np.zeros((len(objects), points, 3), np.float32)
        for row, one in zip(columns[KEYPOINTS], objects, strict=True):
            if one.keypoints is not None:
                row[: len(one.keypoints)] = one.keypoints
    if outlines:
        columns[OUTLINES] = f"[{','.join(one.outline for one in objects)}]"
    return columns


def _box_area(box: Sequence[float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])
