"""Finishing a sample's annotations against its image, of which only the header is read."""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite
from operator import sub
from typing import Any

import numpy as np

from beam_pipelines.meaning.boxes import (
    FAULT,
    INSTANCES_FILE,
    MASK_FILE,
    OUTLINES,
    RELATIVE,
    SIZE,
    UNTURNED,
    has_shape_of,
)
from beam_pipelines.tables.annotations.legend import AS_IT_IS, Legend, nearest_folder
from beam_pipelines.tables.annotations.mask_files import read_mask
from beam_pipelines.tables.annotations.masks import Frame, drawn_outlines, plain_mask, split_instances
from transforms.annotations import (
    AREA,
    BOX,
    KEYPOINTS,
    MASK,
    OBJECT_MASKS,
    OBJECTS,
    mask_from_png,
    mask_to_png,
    select_objects,
)
from transforms.decoding import read_header
from transforms.errors import BadImage
from transforms.formats.tiff_regions import LargeTiff
from transforms.geometry import Size, turned_size, upright
from transforms.sample import Sample

_ROUNDING = 0.05
"""Files round their coordinates, so a box that is this many pixels too large is clipped without a word."""
_SLACK = 1.05
"""Boxes that reach further past the stated size were not drawn on an image of that size."""
_CLIPPED = "clipped a box to the image"
_PRIVATE = (SIZE, UNTURNED, RELATIVE, FAULT, OUTLINES, MASK_FILE, INSTANCES_FILE)


def checked(sample: Sample, legends: Mapping[str, Legend] | None = None) -> Sample:
    """The sample with annotations that fit its upright image and with no private columns, or a reject.

    `legends` has one for the masks below each folder. The empty one stands for any.
    """
    columns = {name: value for name, value in sample.columns.items() if value is not None}
    private = {name: columns.pop(name) for name in _PRIVATE if name in columns}
    sample, repairs = sample.replace(columns=columns), list(sample.repairs)
    if sample.drop:
        return sample
    try:
        if FAULT in private:
            raise BadImage(private[FAULT])
        size, orientation = _upright(sample)
        if MASK_FILE in private:
            columns[MASK] = read_mask(private[MASK_FILE], by_region=isinstance(sample.data, LargeTiff))
        if isinstance(columns.get(MASK), bytes):
            legend = _legend_for(private.get(MASK_FILE, ""), legends or {})
            columns[MASK] = plain_mask(columns[MASK], size, orientation, repairs, legend)
        if BOX in columns:
            columns = _objects(columns, private, size, orientation, repairs)
    except BadImage as error:
        return sample.rejected(str(error))
    except MemoryError:
        return sample.rejected("its annotations are too large for the memory that is free", may_pass=True)
    return sample.replace(columns=columns, repairs=tuple(repairs))


def _legend_for(path: str, legends: Mapping[str, Legend]) -> Legend:
    return legends.get(nearest_folder(path, legends), AS_IT_IS)


def _upright(sample: Sample) -> tuple[Size, int]:
    if sample.data is None or sample.is_array:
        return sample.picture.size if sample.picture else (sample.width, sample.height), 1
    header = read_header(sample.data)
    return turned_size(header.size, header.orientation), header.orientation


def _objects(
    columns: dict[str, Any],
    private: dict[str, Any],
    size: Size,
    orientation: int,
    repairs: list[str],
) -> dict[str, Any]:
    boxes = np.asarray(columns[BOX], np.float64).reshape(-1, 4)
    for name, value in columns.items():
        if name.startswith(OBJECTS) and name != BOX and len(value) != len(boxes):
            raise BadImage(f"it has {len(boxes)} boxes, but {len(value)} items in {name}")
    if not len(boxes):
        has_masks = private.keys() & {OUTLINES, INSTANCES_FILE}
        return columns | {BOX: boxes.astype(np.float32)} | ({OBJECT_MASKS: []} if has_masks else {})
    frame = _frame(private, boxes, size, orientation, repairs)
    if OUTLINES in private:
        columns[OBJECT_MASKS] = drawn_outlines(private[OUTLINES], frame, repairs)
    elif INSTANCES_FILE in private:
        numbered = plain_mask(read_mask(private[INSTANCES_FILE], by_region=False), size, orientation, repairs)
        if private.get(UNTURNED) and turned_size(size, frame.orientation) == size:
            numbered = mask_to_png(upright(mask_from_png(numbered), frame.orientation))
        columns[OBJECT_MASKS] = split_instances(numbered, len(boxes))
    elif OBJECT_MASKS in columns:
        columns[OBJECT_MASKS] = [plain_mask(mask, size, orientation, []) for mask in columns[OBJECT_MASKS]]
    if AREA in columns and frame.scale != (1, 1) and not private.get(RELATIVE):
        columns[AREA] = (np.asarray(columns[AREA]) * np.prod(frame.scale)).astype(np.float32)

    placed = boxes if frame.is_upright_image else _placed(boxes, frame)
    columns[BOX] = clipped = np.minimum(np.maximum(placed, 0), size * 2).astype(np.float32)
    made = list(map(_repair, boxes.tolist(), placed.tolist(), clipped.tolist()))
    if any(made):
        repairs += filter(None, made)
        if not all(kept := [repair in (None, _CLIPPED) for repair in made]):
            columns = select_objects(columns, np.array(kept))
    if KEYPOINTS in columns and len(columns[KEYPOINTS]):
        columns[KEYPOINTS] = _keypoints(columns[KEYPOINTS], frame, repairs)
    return columns


def _placed(boxes: np.ndarray, frame: Frame) -> np.ndarray:
    """Where they lie in the upright image."""
    corners = frame.points(boxes.clip(-1e12, 1e12).reshape(-1, 2, 2))
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def _repair(stated: list[float], placed: list[float], clipped: list[float]) -> str | None:
    """What becomes of one box. An image has too few for NumPy to be faster than Python."""
    left, top, right, bottom = stated
    if not (isfinite(left) and isfinite(top) and isfinite(right) and isfinite(bottom)):
        return "dropped a box without numbers"
    if right < left or bottom < top:
        return "dropped an inverted box"
    if right == left or bottom == top:
        return "dropped an empty box"
    if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
        return "dropped a box outside the image"
    return _CLIPPED if placed != clipped and max(map(abs, map(sub, placed, clipped))) > _ROUNDING else None


def _frame(
    private: dict[str, Any], boxes: np.ndarray, size: Size, orientation: int, repairs: list[str]
) -> Frame:
    """What the annotations were drawn on: the upright image, the stored one, or a resized copy of either."""
    if private.get(RELATIVE):
        return Frame((1, 1), size, 1)
    width, height = map(int, private.get(SIZE, size))
    turns = [1, orientation]
    if orientation != 1 and private.get(UNTURNED) and (orientation < 5 or size[0] == size[1]):
        if private[UNTURNED] > 1:
            raise BadImage("only some annotations heed EXIF orientation, and its own could be either way up")
        turns, (width, height) = [orientation], (width, height) if min(width, height) > 0 else size
    elif (width, height) == size or min(width, height) <= 0:
        return Frame(size, size, 1)
    disagreement = f"its annotations are for {width}x{height}, but the image is {size[0]}x{size[1]}"
    if (boxes[:, 2:] > np.array([width, height]) * _SLACK).any():
        raise BadImage(f"{disagreement}, and the boxes reach past that size")
    for turn in turns:
        across, down = turned_size(size, turn)
        if has_shape_of((width, height), (across, down)):
            if turn != 1:
                repairs.append("turned the annotations by the image's EXIF orientation")
            if (width, height) != (across, down):
                repairs.append("scaled the annotations from their stated size")
            return Frame((width, height), (across, down), turn)
    raise BadImage(f"{disagreement}, which is another shape")


def _keypoints(given: np.ndarray, frame: Frame, repairs: list[str]) -> np.ndarray:
    points = np.array(given, np.float64)
    placed = frame.points(points[..., :2])
    size, marked = np.array(turned_size(frame.size, frame.orientation)), points[..., 2] > 0
    inside = ((placed >= -_ROUNDING) & (placed <= size + _ROUNDING)).all(axis=-1)
    repairs += ["dropped a keypoint outside the image"] * int((marked & ~inside).sum())
    points[..., :2] = placed.clip(0, size)
    return np.where((marked & inside)[..., None], points, 0).astype(np.float32)
