"""What TensorFlow's Model Garden and Object Detection API read: places from 0 to 1, and classes from 1."""

from __future__ import annotations

import functools
import io
import json
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.example import (
    bytes_feature,
    bytes_list_feature,
    example_before,
    float_feature,
    int_feature,
    int_list_feature,
    text_feature,
    utf8,
    with_features,
)
from beam_pipelines.format.manifest import FileInfo, Manifest, ShardInfo
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard, UnfitImage
from beam_pipelines.layouts.catalogue import catalogue_of, read_lines
from beam_pipelines.layouts.contents import Line, cut_line, further_features, with_line
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample

_LISTS: dict[str, tuple[str, Callable[[str, Any], bytes]]] = {
    "objects/area": ("image/object/area", float_feature),
    "objects/crowd": ("image/object/is_crowd", int_list_feature),
    "objects/difficult": ("image/object/difficult", int_list_feature),
}
_TRANSLATED = {*_LISTS, "objects/box", "objects/label", "objects/keypoints", "objects/mask"}
_CORNERS = [f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
_COUNTING = json.JSONDecoder(parse_float=len)
"""Reads a line for its labels and the lengths of its lists, without the cost of converting its fractions."""


class ObjectDetectionLayout(ExampleLayout):
    """Our own tools take the annotations from the catalogue, which has them exactly as they were."""

    rules = Rules(needs_names=True, needs_annotations=True, globs=("{split}-*.tfrecord",))

    def pack(self, sample: Sample) -> Parts:
        assert sample.data is not None and sample.format is not None
        others = {name: value for name, value in sample.columns.items() if name not in _TRANSLATED}
        mask = others.pop("mask") if isinstance(others.get("mask"), bytes) else None  # Else a table's own.
        features = (
            text_feature("image/filename", sample.key),
            text_feature("image/format", sample.format),
            int_feature("image/height", sample.height),
            int_feature("image/width", sample.width),
            b"" if sample.label is None else int_feature("label", sample.label),
            *_annotations(sample, mask),
            further_features(sample.replace(columns=others), {n for n in others if n.startswith("image/")}),
        )
        return with_line(sample, example_before(features, "image/encoded", sample.data), sample.data)

    def write(self, shard: Shard, payloads: Iterator[bytes], staging: Staging) -> ShardInfo:
        assert shard.dataset is not None
        names, shift = shard.dataset.object_classes, _shift(shard.dataset)
        points = list(map(utf8, shard.dataset.keypoint_names))
        name_of = functools.cache(lambda label: utf8(names.get(str(label), str(label))))

        def examples() -> Iterator[tuple[bytes, bytes]]:
            for number, (text, body) in enumerate(map(cut_line, payloads)):
                labels = _labels(line := _COUNTING.decode(text.decode()))
                posed = len(line.get("columns", {}).get("objects/keypoints") or ()) and len(labels)
                features = (
                    # Evaluation wants a number that no other image of the split has.
                    text_feature("image/source_id", str(number * shard.count + shard.number + 1)),
                    int_list_feature("image/object/class/label", [label + shift for label in labels]),
                    bytes_list_feature("image/object/class/text", map(name_of, labels)),
                    bytes_list_feature("image/object/keypoint/text", points * posed) if points else b"",
                )
                yield text, with_features(body, *features)

        return self.write_examples(shard, examples(), staging)

    def notices(self, manifest: Manifest) -> list[str]:
        notices = super().notices(manifest)
        if (shift := _shift(manifest)) and any(column.name == "objects/label" for column in manifest.schema):
            notices.append(
                f"Class 0 is the background in --layout {self.name}, so the records and label_map.pbtxt have "
                f"each object's class id plus {shift}."
            )
        return notices

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        names = {int(label): name for label, name in manifest.object_classes.items()}
        if not names:
            lines = (read_lines(staging.folder, catalogue_of(shard)) for shard in manifest.all_shards())
            names = {label: str(label) for each in lines for line in each for label in _labels(line)}
        points = "".join(
            f"  keypoints {{\n    id: {number}\n    label: {_quoted(name)}\n  }}\n"
            for number, name in enumerate(manifest.keypoint_names)
        )
        shift = _shift(manifest)
        items = (
            f"item {{\n  id: {label + shift}\n  name: {_quoted(names[label])}\n{points}}}\n"
            for label in sorted(names)
        )
        return [staging.write("label_map.pbtxt", "".join(items).encode())] if names else []


def _labels(line: Line) -> list[int]:
    """Boxes without classes are all of one."""
    columns = line.get("columns", {})
    return columns.get("objects/label") or [0] * len(columns.get("objects/box", ()))


def _shift(manifest: Manifest) -> int:
    """What keeps every class off the background's 0. Ids that start at 1 already, as COCO's do, stay."""
    return max(0, 1 - min(map(int, manifest.object_classes), default=0))


def _annotations(sample: Sample, mask: bytes | None) -> Iterator[bytes]:
    columns = {name: value for name, value in sample.columns.items() if value is not None}
    size = np.array((sample.width, sample.height) * 2, np.float32)
    # A box that is past the edge by a rounding error would end training with an assertion.
    corners = np.minimum(np.maximum(np.asarray(columns.get("objects/box", ())).reshape(-1, 4) / size, 0), 1)
    yield from map(float_feature, _CORNERS, corners.T)
    for name, (feature, write) in _LISTS.items():
        if name in columns:
            yield write(feature, columns[name])
    if "objects/keypoints" in columns and (points := np.asarray(columns["objects/keypoints"])).size:
        yield float_feature("image/object/keypoint/x", points[..., 0] / size[0])
        yield float_feature("image/object/keypoint/y", points[..., 1] / size[1])
        yield int_list_feature("image/object/keypoint/visibility", points[..., 2].ravel())
        yield int_list_feature("image/object/keypoint/num", (points[..., 2] > 0).sum(axis=1))
    if "objects/mask" in columns:
        yield bytes_list_feature("image/object/mask", map(_zeros_and_ones, columns["objects/mask"]))
    if mask:
        yield bytes_feature("image/segmentation/class/encoded", _eight_bits(mask, sample.key))
        yield text_feature("image/segmentation/class/format", "png")


def _eight_bits(mask: bytes, key: str) -> bytes:
    """Model Garden would take the high byte of 16 bits, and the brightness of a palette's colours."""
    from PIL import Image

    if mask[24:26] == b"\x08\x00":
        return mask
    try:
        with Image.open(io.BytesIO(mask)) as image:
            ids = np.asarray(image)
    except (OSError, SyntaxError, ValueError):
        raise UnfitImage("its mask cannot be decoded") from None
    if ids.max() > 255:
        raise UsageError(
            f"Model Garden reads masks of 8 bits, and that of {key} has the id {ids.max()}. Choose another "
            "--layout, or give the classes ids below 255 with --class_map."
        )
    return _png(ids)


def _zeros_and_ones(mask: bytes) -> bytes:
    """Model Garden takes a mask's values for its targets as they are."""
    from PIL import Image

    try:
        inside = np.asarray(Image.open(io.BytesIO(mask))) > 0
    except (OSError, SyntaxError, ValueError):
        raise UnfitImage("the mask of an object cannot be decoded") from None
    return _png(inside)


def _png(values: np.ndarray) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(values.astype(np.uint8)).save(file, "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()


def _quoted(name: str) -> str:
    """As protobuf's text format has a string."""
    escaped = (f"\\{ord(each):03o}" if each < " " or each in '"\\' else each for each in name)
    return "".join(('"', *escaped, '"')).encode("utf-8", "replace").decode()
