"""A folder that `tfds.builder_from_directory` opens."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from beam_pipelines.format.column import feature_name
from beam_pipelines.format.manifest import FileInfo, Manifest, to_json
from beam_pipelines.format.record import FIELDS, Record
from beam_pipelines.format.schema import KINDS
from beam_pipelines.format.staging import Staging
from beam_pipelines.layouts.base import Parts, Shard
from beam_pipelines.layouts.catalogue import catalogue_of, read_lines
from beam_pipelines.layouts.containers import plain_split_name, require_distinct_splits
from beam_pipelines.layouts.contents import (
    Features,
    default_example,
    record_of_example,
    with_line,
)
from beam_pipelines.layouts.examples import ExampleLayout
from beam_pipelines.layouts.rules import Rules

if TYPE_CHECKING:
    from transforms.sample import Sample

_NAME = "images"
_TEXT = {"pythonClassName": "tensorflow_datasets.core.features.text_feature.Text", "text": {}}


class TfdsLayout(ExampleLayout):
    """The Examples are those of the default layout. TFDS ignores the features that are not declared to it."""

    rules = Rules(holds_embeddings=True, globs=(f"{_NAME}-{{split}}.tfrecord-*",))

    def pack(self, sample: Sample) -> Parts:
        return with_line(sample, *default_example(sample))

    def file_name(self, shard: Shard) -> str:
        return f"{_NAME}-{plain_split_name(shard.split)}.tfrecord-{shard.number:05d}-of-{shard.count:05d}"

    def describe(self, manifest: Manifest, staging: Staging) -> list[FileInfo]:
        require_distinct_splits(manifest, "TFDS")
        splits = [
            {
                "name": plain_split_name(name),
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
        return record_of_example(features, manifest)


def _features(manifest: Manifest, staging: Staging) -> dict[str, Any]:
    """TFDS knows no blanks, so an item that some records lack is declared as a list, of one or none."""
    present: Counter[str] = Counter()
    channels, attributes, records = set(), set(), 0
    for shard in manifest.all_shards():
        for line in read_lines(staging.folder, catalogue_of(shard)):
            present.update(line.keys() & {"view", "text"})
            present.update(
                feature_name(name) for name, value in line.get("columns", {}).items() if value != []
            )
            channels.add(line["channels"])
            attributes.add(len(line.get("attributes", ())))
            records += 1
    image = {"shape": _shape(-1, -1, max(channels)), "dtype": "uint8"}
    features = {"image": _declared("image_feature.Image", image=image), "key": _TEXT}
    if manifest.num_classes:
        classes = {"numClasses": str(manifest.num_classes)}
        features["label"] = _declared("class_label_feature.ClassLabel", classLabel=classes)
    if any(attributes):
        features["attributes"] = _tensor("float32", "none", *(attributes if len(attributes) == 1 else [-1]))
    if manifest.embedding:
        features["embedding"] = _tensor(manifest.embedding.dtype, "bytes", *manifest.embedding.dimensions)
    columns = {field.name: field for field in FIELDS if present[field.name]}
    for name, column in (columns | {column.feature: column for column in manifest.schema}).items():
        shape = column.shape or (() if present[name] == records else (-1,))
        is_text = (column.kind, shape) == ("text", ())
        features[name] = _TEXT if is_text else _tensor(KINDS[column.kind].dtype or "string", "none", *shape)
    return {"features": features}


def _tensor(dtype: str, encoding: str, *sizes: int) -> dict[str, Any]:
    tensor = {"shape": _shape(*sizes), "dtype": dtype, "encoding": encoding}
    return _declared("tensor_feature.Tensor", tensor=tensor)


def _shape(*sizes: int) -> dict[str, list[str]]:
    return {"dimensions": [str(size) for size in sizes]}


def _declared(kind: str, **details: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **details}
