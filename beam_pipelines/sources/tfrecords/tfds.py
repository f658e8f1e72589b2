"""A dataset that TensorFlow Datasets prepared."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.column import ObjectNames
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.tfrecords.features import find_features
from beam_pipelines.sources.tfrecords.framing import RecordFile
from beam_pipelines.sources.tfrecords.source import ExampleSource, first_records, read_labels_txt

INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def is_tfds(folder: str) -> bool:
    """Hugging Face and others write a file of the same name."""
    path = storage.join(folder, INFO)
    return storage.exists(path) and b'"shardLengths"' in storage.read_range(path, 0, 1 << 24)


class TfdsSource(ExampleSource):
    def __init__(self, folder: str, options: SourceOptions) -> None:
        members: list[RecordFile] = []
        self.splits: list[str] = []
        try:
            info = json.loads(storage.read(storage.join(folder, INFO)))
            if info.get("fileFormat", "tfrecord") != "tfrecord":
                raise UsageError(
                    f"{folder} holds {info['fileFormat']} files. Prepare it with file_format='tfrecord'."
                )
            for split in info["splits"]:
                shards = [_shard(storage.join(folder, name)) for name in _shard_names(info, split)]
                members += shards
                self.splits += [split["name"]] * len(shards)
                if _is_short(split, sum(shard.size for shard in shards)):
                    raise UsageError(
                        f"The {split['name']} shards in {folder} are smaller than {INFO} says: records are "
                        "lost. Copy them again, or give the shards as a glob."
                    )
            labels = list(_class_labels(folder))
        except UsageError:
            raise
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise UsageError(f"The TFDS metadata in {folder} is damaged ({error}). Copy it again.") from None
        if not members:
            raise UsageError(f"{folder} is a TFDS dataset without examples. Check --input.")
        super().__init__(members, find_features(members[0].path, first_records(members[0]), options))
        self.has_splits = self.keys_are_names = True
        self.files = [*self.files, storage.join(folder, INFO)]
        self.declared, self.column_classes = {"label": labels}, (classes := dict[str, list[str]]())
        for title in labels:
            if storage.exists(listing := storage.join(folder, f"{title}.labels.txt".replace("/", "-"))):
                classes[title] = read_labels_txt(listing, options.label_encoding)
                self.files.append(listing)
        if self.use.objects and storage.exists(listing := storage.join(folder, "objects-label.labels.txt")):
            self.object_names = ObjectNames(dict(enumerate(read_labels_txt(listing, options.label_encoding))))
            self.files.append(listing)

    def place(self, file: int, entry: Entry) -> Entry:
        return entry._replace(
            key=storage.basename(self.members[file].path) + entry.key, split=self.splits[file]
        )


def _shard_names(info: dict[str, Any], split: dict[str, Any]) -> Iterator[str]:
    """Of the shards that hold examples."""
    lengths = split.get("shardLengths", ())
    for number, length in enumerate(lengths):
        if int(length):
            yield split.get("filepathTemplate", _TEMPLATE).format(
                DATASET=info["name"],
                SPLIT=split["name"],
                FILEFORMAT="tfrecord",
                SHARD_INDEX=f"{number:05d}",
                NUM_SHARDS=f"{len(lengths):05d}",
                SHARD_X_OF_Y=f"{number:05d}-of-{len(lengths):05d}",
            )


def _shard(path: str) -> RecordFile:
    if not storage.exists(path):
        raise UsageError(
            f"{path} is listed in {INFO}, but missing. Copy it again, or give the shards as a glob."
        )
    return RecordFile.at(path)


def _is_short(split: dict[str, Any], size: int) -> bool:
    """TFDS leaves the framing out of `numBytes`; metadata that others write may count it."""
    stated, records = int(split.get("numBytes", 0)), sum(map(int, split.get("shardLengths", ())))
    return size != stated and size < stated + tfrecord.FRAME_SIZE * records


def _class_labels(folder: str) -> Iterator[str]:
    """The features that give each example one class."""
    path = storage.join(folder, "features.json")
    pending = [("", json.loads(storage.read(path)))] if storage.exists(path) else []
    for name, feature in pending:
        if "classLabel" in feature:
            yield name
        for inner, child in feature.get("featuresDict", {}).get("features", {}).items():
            pending.append((f"{name}/{inner}".lstrip("/"), child))
