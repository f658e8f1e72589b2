"""Which features of a file's Examples mean what, judged by their names and by the first records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.format.digests import key_hash
from beam_pipelines.format.privacy import public_key
from beam_pipelines.format.schema import from_features, value_of
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry, NoImagesError
from beam_pipelines.sources.image_paths import ImagePaths
from beam_pipelines.sources.labels import NOT_A_CLASS, are_classes, as_class
from beam_pipelines.sources.tfrecords.fields import Fields
from beam_pipelines.sources.tfrecords.images import Features, ImageFeature, first
from beam_pipelines.sources.tfrecords.objects import Objects, find_masks
from beam_pipelines.wording import suggestion
from transforms.headers import sniff
from transforms.sample import Sample

_IMAGES = ("image/encoded", "image", "image_raw", "img", "img_raw", "data", "image_names")
_LABELS = ("image/class/label", "label", "labels", "image/label", "class", "target", "image_classes")
_KEYS = ("key", "image/filename", "image_name", "file_name", "filename", "id")
_OURS = frozenset({"key", "image", "format", "height", "width", "channels"})
_TFRECORDER = frozenset({"split", "image_name", "image_height", "image_width"})


@dataclass(frozen=True)
class Roles:
    """Feature names are None where the file has no such feature."""

    image: ImageFeature
    paths: ImagePaths | None
    """Set if the image feature names a file."""
    key: str | None
    label: str | None
    attributes: str | None
    split: str | None
    embedding: str | None
    embedding_dtype: str | None
    is_ours: bool
    notices: Sequence[str]
    objects: Objects | None
    masks: dict[Column, str]
    stored: Sequence[Column]
    """The columns of a dataset of ours, which stay as they are."""
    fields: Fields

    def describe(self, entry: Entry, features: Features) -> Entry:
        """`entry`, which has its place and a key of last resort, with what the record says of itself."""
        if self.paths:
            entry = self.paths.describe(entry, _text(first(features, self.image.name, bytes)) or "")
        key = public_key(_text(first(features, self.key)) or entry.key)
        label, split = _class(features.get(self.label or "")), _text(first(features, self.split))
        fields = self.fields.of(features) | (self.objects.fields(features) if self.objects else {})
        return entry._replace(
            key=key,
            fields=fields or None,
            label=label,
            split=split.lower() if split else entry.split,
            group=key_hash(key) if self.is_ours and "view" in features else None,
            fault=NOT_A_CLASS if label is None and features.get(self.label or "") else entry.fault,
        )

    def sample(self, key: str, features: Features) -> Sample:
        """Raises DamageError."""
        if self.paths:
            sample = self.paths.sample(key, _text(first(features, self.image.name, bytes)) or "")
        else:
            sample = self.image.sample(key, features)
        if self.is_ours:
            sample.view, sample.text = first(features, "view", int), _text(first(features, "text", bytes))
        try:
            sample.columns = from_features(self.stored, features)
            for column, name in self.masks.items():
                if first(features, name, bytes) is not None or column.shape:
                    sample.columns[column.name] = value_of(column, features.get(name, ()))
            if self.attributes:
                sample.attributes = np.array(features[self.attributes], np.float32)
            if self.embedding:
                sample.embedding = np.frombuffer(features[self.embedding][0], self.embedding_dtype)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"a feature is missing or wrong ({error})") from None
        return sample


def is_header(features: Features) -> bool:
    """Whether this is what `--header separate` writes: a record that is no sample."""
    return "total" in features and features.keys() <= {"total", "classes", "emb_shape", "use_fp16", "header"}


def find_roles(
    path: str,
    records: Sequence[Features],
    options: SourceOptions,
    embedding_dtype: str | None = None,
    stored: Sequence[Column] = (),
) -> Roles:
    """The roles that the first `records` of a file show. Raises UsageError."""
    if (use_fp16 := first(records[0], "use_fp16")) is not None:
        embedding_dtype = "float16" if use_fp16 else "float32"
    records = [features for features in records if not is_header(features)] or records
    names = sorted({name for features in records for name in features})
    listing = ", ".join(names[:20]) or "none"

    def choose(flag: str, usual: Sequence[str]) -> str | None:
        given = getattr(options, flag)
        if given is not None and given not in names:
            raise UsageError(
                f"--{flag} {given}: the features of {path} are {listing}.{suggestion(given, names)}"
            )
        return given or next((name for name in usual if name in names), None)

    has_own = bool(stored) and _OURS.issubset(names)
    objects = None if has_own or options.box_feature == "none" else Objects.find(records, names)
    masks = {} if has_own or options.mask_feature == "none" else find_masks(records)
    masks = {
        c: name for c, name in masks.items() if name != options.image_feature and (objects or not c.shape)
    }
    files = [name for name in names if any(sniff(first(one, name, bytes) or b"") for one in records)]
    usual = [name for name in _IMAGES if name in files] or (files if len(files) == 1 else _IMAGES)
    image = choose("image_feature", usual)
    if image is None:
        raise (UsageError if files else NoImagesError)(
            f"{path} has {'images in several features' if files else 'no feature that is plainly an image'} "
            f"(its features are {listing}). Name one with --image_feature."
        )
    label, is_ours, notices = choose("label_feature", _LABELS), _OURS.issubset(names), []
    attributes = "attributes" if is_ours and "attributes" in names else None
    labels = [features[label] for features in records if label and features.get(label)]
    if labels and not isinstance(labels[0][0], bytes) and not are_classes(list(map(_class, labels)), options):
        notices.append(f"The feature {label} is kept as attributes, not as classes.")
        label, attributes = None, label
    elif label == "image/class/label" and "image/class/synset" in names:
        notices.append(
            "ImageNet's labels count from 1 and keep their values, so class 0 is empty. "
            "--label_feature image/class/synset gives named classes that count from 0."
        )
    elif not (label or is_ours or objects or masks) and any(
        "label" in name or "class" in name for name in names
    ):
        notices.append(f"No feature was taken for the label. --label_feature names one of {listing}.")

    paths = None
    if image == "image_names":
        paths = ImagePaths.find(path, [_text(first(one, image, bytes)) or "" for one in records])
        notices += paths.notices
    embedding = "embeddings" if paths else "embedding" if is_ours else None
    if embedding in names and embedding_dtype is None:
        notices.append(f"Left aside the feature {embedding}: no header says if it is float16 or float32.")
    key, split = choose("key_feature", _KEYS), "split" if _TFRECORDER.issubset(names) else None
    stored = stored if has_own else ()
    taken = [
        image,
        key,
        label,
        attributes,
        split,
        embedding,
        *masks.values(),
        *(objects.features if objects else ()),
    ]
    taken += ["view", "text", *(column.feature for column in stored if _is_large(column))] * is_ours
    roles = Roles(
        ImageFeature(image, options),
        paths,
        key,
        label,
        attributes,
        split,
        embedding if embedding in names and embedding_dtype else None,
        embedding_dtype,
        is_ours,
        notices,
        objects,
        masks,
        stored,
        Fields.find(records, taken, has_objects=bool(objects)),
    )
    _check(path, roles, records)
    return roles


def _is_large(column: Column) -> bool:
    """The others are fields too, for --group_column."""
    return bool(column.shape) or column.kind == "bytes" or column.feature != column.name


def _check(path: str, roles: Roles, records: Sequence[Features]) -> None:
    """Refuses roles that read none of the records."""
    errors = []
    for features in records:
        try:
            roles.sample("", features)
            return
        except DamageError as error:
            errors.append(error)
    raise UsageError(f"Cannot read the images of {path}: {errors[0]}. --image_feature names another feature.")


def _class(values: Sequence[Any] | None) -> int | str | None:
    """The class that a feature names: by a text, a whole number or a one-hot vector."""
    if not values:
        return None
    if len(values) == 1:
        return _text(values[0]) if isinstance(values[0], bytes) else as_class(values[0])
    hot = [number for number, value in enumerate(values) if value]
    return hot[0] if len(hot) == 1 and values[hot[0]] == 1 else None


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if value is None else str(value)
