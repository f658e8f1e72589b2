"""What a record holds, apart from the file that holds it: as an Example, or as a line of JSON."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_pipelines.format.column import IMAGE
from beam_pipelines.format.example import (
    bytes_feature,
    bytes_features,
    examples_before,
    float_feature,
    int_feature,
    text_feature,
    utf8,
)
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.record import FIELDS, Record
from beam_pipelines.format.schema import (
    KINDS,
    from_features,
    from_plain,
    items_of,
    json_of,
    to_features,
    to_plain,
    value_of,
)
from beam_pipelines.layouts.base import Parts, Payloads

if TYPE_CHECKING:
    from transforms.sample import Sample

Features = Mapping[str, Sequence[Any]]
Line = dict[str, Any]
"""A record's fields and `columns` in JSON's types, and whatever a layout adds to find its image."""

_FURTHER: list[tuple[str, Callable[[str, Any], bytes]]] = [
    ("text", text_feature),
    ("attributes", float_feature),
]
_USUAL = operator.attrgetter("key", "format", "height", "width", "channels", "label", "view", "data")
_SCALARS = [(field.name, KINDS[field.kind].from_feature) for field in FIELDS if not field.shape]
_VECTORS = [field for field in FIELDS if field.shape]
# A user's step may leave NumPy's integers in a sample.
_ENCODER = json.JSONEncoder(separators=(",", ":"), default=int, check_circular=False)


def default_example(sample: Sample) -> Parts:
    [head], [image] = default_examples([sample])
    return head, image


def default_examples(samples: Sequence[Sample]) -> Payloads:
    """Everything, with the image last."""
    if not samples:
        return Payloads([], [])
    keys, formats, heights, widths, channels, labels, views, images = zip(*map(_USUAL, samples), strict=True)
    features = (
        bytes_features("key", list(map(utf8, keys))),
        map(_shape_features, formats, heights, widths, channels),
        map(_numbers, labels, views),
        map(_rest, samples),
    )
    return Payloads(examples_before(features, "image", images), list(images))


def _rest(sample: Sample) -> bytes:
    if sample.text is None and sample.attributes is None and sample.embedding is None and not sample.columns:
        return b""
    embedding = b"" if sample.embedding is None else bytes_feature("embedding", sample.embedding.tobytes())
    return further_features(sample) + embedding


@functools.lru_cache(maxsize=1 << 14)
def _numbers(label: int | None, view: int | None) -> bytes:
    feature = b"" if label is None else int_feature("label", label)
    return feature if view is None else feature + int_feature("view", view)


def further_features(sample: Sample, taken: Container[str] = ()) -> bytes:
    """The text, attributes and columns, to go beside another project's features, which have `taken` names."""
    features = [
        write(name, value) for name, write in _FURTHER if (value := getattr(sample, name)) is not None
    ]
    return b"".join(features + to_features(sample.columns, taken) if sample.columns else features)


@functools.lru_cache(maxsize=1 << 12)
def _shape_features(format: str, height: int, width: int, channels: int) -> bytes:
    """Most samples share them."""
    sizes = map(int_feature, ("height", "width", "channels"), (height, width, channels))
    return b"".join((text_feature("format", format), *sizes))


def record_of_example(features: Features, manifest: Manifest) -> Record:
    """The reverse of `default_examples`. Raises LookupError or TypeError if a feature is missing."""
    fields = {name: read(features[name][0]) for name, read in _SCALARS if name in features}
    for field in _VECTORS:
        if field.name in features:
            fields[field.name] = value_of(field, features[field.name])
    return Record(
        image=features["image"][0],
        embedding=embedding_from(features["embedding"][0], manifest) if manifest.embedding else None,
        columns=from_features(manifest.schema, features),
        **fields,
    )


def with_line(sample: Sample, *body: bytes, **more: Any) -> Parts:
    """A payload: the sample's line, then `body`. Paired images are large, so the line has them empty."""
    line = {
        field.name: json_of(field, items_of(field, value)) if field.shape else value
        for field in FIELDS
        if (value := getattr(sample, field.name)) is not None
    }
    if sample.columns:
        line["columns"] = to_plain(sample.columns | dict.fromkeys(paired_of(sample), b""))
    return dumped(line | more), *body


def paired_of(sample: Sample) -> dict[str, bytes]:
    """Its paired images, in the order of their names."""
    names = [name for name, value in sample.columns.items() if getattr(value, "column_kind", None) == IMAGE]
    return {name: sample.columns[name] for name in sorted(names)}


def cut_line(payload: bytes) -> tuple[bytes, memoryview]:
    """The line as `dumped` gave it, and the body, which is not copied."""
    end = payload.index(b"\n") + 1
    return payload[:end], memoryview(payload)[end:]


def split_line(payload: bytes) -> tuple[Line, bytes]:
    text, body = cut_line(payload)
    return json.loads(text), bytes(body)


def record_of_line(line: Line, manifest: Manifest, image: bytes = b"") -> Record:
    """Without its embedding."""
    fields = {
        field.name: value_of(field, line[field.name]) if field.shape else line[field.name]
        for field in FIELDS
        if field.name in line
    }
    return Record(image=image, columns=from_plain(manifest.schema, line.get("columns", {})), **fields)


def dumped(line: Line) -> bytes:
    return _ENCODER.encode(line).encode() + b"\n"


def strict_json(text: bytes, instead: Callable[[str], Any]) -> bytes:
    """JSON has no `NaN`, `Infinity` or `-Infinity`, so each becomes what `instead` makes of that word."""
    return dumped(json.loads(text, parse_constant=instead)) if b"NaN" in text or b"Infinity" in text else text


def embedding_from(data: bytes, manifest: Manifest) -> np.ndarray | None:
    """None in a dataset without embeddings."""
    if not (stored := manifest.embedding):
        return None
    vector = np.frombuffer(data, np.dtype(stored.dtype).newbyteorder("<"))
    return vector.reshape(stored.dimensions).astype(stored.dtype)
