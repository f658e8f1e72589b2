"""A folder that `tfds.builder_from_directory` opens."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING, Any

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import FileInfo, Manifest, to_json
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Shard, embedding_from
from beam_pipelines.layouts.catalogue import catalogue_of, read_lines, with_line
from beam_pipelines.layouts.default import default_example
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.indexed import Features
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample

_NAME = "images"


class TfdsLayout(ExampleLayout):
    """The Examples are those of the default layout. TFDS ignores the features that are not declared to it."""

    rules = Rules(holds_embeddings=True, globs=(f"{_NAME}-{{split}}.tfrecord-*",))

    def pack(self, sample: Sample) -> bytes:
        return with_line(sample, default_example(sample))

    def file_name(self, shard: Shard) -> str:
        return f"{_NAME}-{_split_name(shard.split)}.tfrecord-{shard.number:05d}-of-{shard.count:05d}"

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        if len(set(map(_split_name, manifest.splits))) < len(manifest.splits):
            raise UsageError(
                f"TFDS cannot tell the splits {', '.join(manifest.splits)} apart. "
                "Name them with letters and digits, as in --input NAME=PATH."
            )
        splits = [
            {
                "name": _split_name(name),
                "shardLengths": [str(shard.records) for shard in split.shards],
                "numBytes": str(sum(shard.bytes for shard in split.shards)),
                "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
            }
            for name, split in manifest.splits.items()
        ]
        info: dict[str, Any] = {"name": _NAME, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
        if manifest.num_classes:
            info["supervisedKeys"] = {"input": "image", "output": "label"}
        features = _declared("features_dict.FeaturesDict", featuresDict=_features(manifest, staging))
        files = [
            staging.write("dataset_info.json", to_json(info)),
            staging.write("features.json", to_json(features)),
        ]
        # TFDS strips each line, and refuses a list that then has gaps or repeats.
        names = [" ".join(name.split()) for name in manifest.classes]
        if names and len(set(filter(None, names))) == manifest.num_classes:
            lines = "".join(f"{name}\n" for name in names).encode("utf-8", "backslashreplace")
            files.append(staging.write("label.labels.txt", lines))
        return files

    def complete(self, features: Features, record: Record, manifest: Manifest) -> Record:
        embedding = (
            embedding_from(features["embedding"][0], manifest.embedding) if manifest.embedding else None
        )
        return dataclasses.replace(record, image=features["image"][0], embedding=embedding)


def _split_name(split: str) -> str:
    """TFDS reads other characters as slicing, and `all` as every split."""
    return "all_" if split == "all" else re.sub(r"\W", "_", split)


def _features(manifest: Manifest, staging: Staging) -> dict[str, Any]:
    """Declares what every record has."""
    kinds = {
        (line["channels"], "view" in line, "text" in line, len(line.get("attributes", ())))
        for shard in manifest.all_shards()
        for line in read_lines(staging.folder, catalogue_of(shard))
    }
    channels, views, texts, attributes = map(set, zip(*kinds, strict=True))
    image = {"shape": _shape(-1, -1, max(channels)), "dtype": "uint8"}
    text = _declared("text_feature.Text", text={})
    features = {"image": _declared("image_feature.Image", image=image), "key": text}
    if manifest.num_classes:
        classes = {"numClasses": str(manifest.num_classes)}
        features["label"] = _declared("class_label_feature.ClassLabel", classLabel=classes)
    if all(views):
        features["view"] = _tensor("int64", "none")
    if all(texts):
        features["text"] = text
    if len(attributes) == 1 and all(attributes):
        features["attributes"] = _tensor("float32", "none", *attributes)
    if manifest.embedding:
        features["embedding"] = _tensor(manifest.embedding.dtype, "bytes", manifest.embedding.size)
    return {"features": features}


def _tensor(dtype: str, encoding: str, *sizes: int) -> dict[str, Any]:
    tensor = {"shape": _shape(*sizes), "dtype": dtype, "encoding": encoding}
    return _declared("tensor_feature.Tensor", tensor=tensor)


def _shape(*sizes: int) -> dict[str, list[str]]:
    return {"dimensions": [str(size) for size in sizes]}


def _declared(kind: str, **details: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **details}
