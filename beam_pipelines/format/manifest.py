"""`manifest.json`: what a finished dataset holds. It is written last, so its presence means "complete"."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column, MaskClasses, ObjectNames
from beam_pipelines.format.migration import migrated

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
REJECTS = "rejects.jsonl"
STATE_FOLDER = ".beam-pipelines"
JOURNAL = f"{STATE_FOLDER}/journal.json"
_type_hints = functools.cache(typing.get_type_hints)


@dataclass(frozen=True)
class FileInfo:
    """A file of the dataset, named from its root."""

    file: str
    bytes: int
    crc32c: str

    def __post_init__(self) -> None:
        # Replacing a dataset removes the files that its manifest names.
        if {"", ".", ".."} & set(self.file.split("/")):
            raise ValueError(f"{self.file!r} is not a name inside the dataset")

    def as_shard(self, records: int, *companions: FileInfo) -> ShardInfo:
        return ShardInfo(self.file, self.bytes, self.crc32c, records, list(companions))


@dataclass(frozen=True)
class LooseInfo:
    """A shard's files of one image each, which are too many for the manifest."""

    listing: str
    """The companion that has the FileInfo of each, as a line of JSON."""
    files: int
    bytes: int


@dataclass(frozen=True)
class ShardInfo(FileInfo):
    records: int
    """Samples in the file; a header record of its own is not one."""
    companions: list[FileInfo]
    """Files that belong to this shard, such as its index."""
    loose: LooseInfo | None = None

    @property
    def total_bytes(self) -> int:
        """With its companions and its files of one image each."""
        return sum(part.bytes for part in (self, *self.companions, self.loose) if part)


@dataclass(frozen=True)
class SplitInfo:
    records: int
    shards: list[ShardInfo]


@dataclass(frozen=True)
class EmbeddingInfo:
    size: int
    dtype: str
    """`float32` or `float16`."""
    shape: tuple[int, ...] = ()
    """Of its `size` values, if they are not a flat vector."""

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.shape or (self.size,)


@dataclass(frozen=True)
class TeacherInfo:
    """The model that made the embeddings."""

    name: str
    """Its file's name without the folder, or what else names it."""
    kind: str
    sha256: str
    """Of its file, or of the hashes of its several files."""
    settings: str
    """In words: what it was given, and what was done with its output."""


@dataclass(frozen=True)
class Unused:
    """Things of one kind that an input holds, and the job left out."""

    kind: str
    """A singular noun, such as `.json file` or `column of train.csv`."""
    count: int
    example: str
    """The name of one of them."""
    remedy: str = ""
    """The flag that would use them, if there is one."""


@dataclass(frozen=True)
class Identity:
    """What shaped a dataset. Two jobs with equal identities write the same shards."""

    flags: dict[str, str]
    inputs: str
    """A digest of the inputs' names, sizes and times, as far as they are known without a scan."""
    versions: dict[str, str]
    listing: str = ""
    """A digest of the names, sizes and times that only a scan finds."""


@dataclass(frozen=True)
class Manifest:
    format_version: int
    layout: str
    header: str
    recipe: str
    seed: int
    views: int
    embedding: EmbeddingInfo | None
    samples: int
    """In the input: `written` + `filtered` + `rejected`."""
    written: int
    filtered: int
    rejected: int
    filtered_by: dict[str, int]
    notices: list[str]
    splits: dict[str, SplitInfo]
    files: list[FileInfo]
    """Those that belong to no shard."""
    job: Identity
    num_classes: int
    classes: list[str] = field(repr=False)
    attribute_names: list[str] = field(default_factory=list)
    teacher: TeacherInfo | None = None
    compression: str = "none"
    order: str = "shuffle"
    batch_size: int | None = None
    """The records in each stored batch of a training split, with the orders `pk` and `partial_fc`."""
    channels: int | None = None
    """Of every image, if the job fixed them."""
    dtype: str | None = None
    """The type of every image, if they are deep pixels."""
    paired: bool = False
    """Whether records 2i and 2i + 1 are a verification pair."""
    checksum: str = ""
    """Of all the rest, for `verify`. A manifest without one is not checked."""
    schema: list[Column] = field(default_factory=list)
    """The columns that records have beside the fields of every dataset."""
    unused: list[Unused] = field(default_factory=list)
    """What the input held, and the job did not use."""
    object_classes: dict[str, str] = field(default_factory=dict, repr=False)
    """The name of each value of `objects/label`, which is written as text here."""
    keypoint_names: list[str] = field(default_factory=list)
    keypoint_flips: list[int] = field(default_factory=list)
    """For each keypoint, the one that it becomes in a mirror."""
    repairs: dict[str, int] = field(default_factory=dict)
    """How many annotations were clipped, dropped or corrected, by reason."""
    group_column: str | None = None
    """The column of `schema` whose equal values were kept in one split or fold."""
    optional_fields: list[str] = field(default_factory=list)
    """Those of `text` and `attributes` that some record has."""
    column_teachers: dict[str, TeacherInfo] = field(default_factory=dict)
    """The teacher of each column that `embed --name` made."""
    config: dict[str, Any] = field(default_factory=dict, repr=False)
    """The flags that made it, as --config takes them."""
    updated: bool = False
    """An update made it, so its class ids and splits depend on its history as well as on `config`."""
    mask_classes: dict[str, str] = field(default_factory=dict, repr=False)
    """The name of each id in `mask`, which is written as text here. Empty if they are only numbers."""
    mask_fill: int = 255
    """The id that a mask gets where ops add margins."""
    mask_origins: dict[str, int] = field(default_factory=dict, repr=False)
    """The id of each value or colour of each input's masks, from which an update starts."""

    def masks(self) -> MaskClasses:
        names = {int(id): name for id, name in self.mask_classes.items()}
        return MaskClasses(names, self.mask_fill, self.mask_origins)

    def object_names(self) -> ObjectNames | None:
        """None for a dataset that names neither classes of objects nor keypoints."""
        if not (self.object_classes or self.keypoint_names or self.keypoint_flips):
            return None
        classes = {int(number): name for number, name in self.object_classes.items()}
        return ObjectNames(classes, tuple(self.keypoint_names), tuple(self.keypoint_flips))

    def with_checksum(self) -> Manifest:
        return dataclasses.replace(self, checksum=checksum_of(json.loads(to_json(self))))

    def all_shards(self) -> Iterator[ShardInfo]:
        return (shard for split in self.splits.values() for shard in split.shards)

    def all_files(self) -> Iterator[FileInfo]:
        """Those that the manifest itself names. `staging.loose_files` gives the rest."""
        yield from self.files
        for shard in self.all_shards():
            yield shard
            yield from shard.companions


def to_json(value: Any) -> bytes:
    """A dataclass of this module, or any other made of JSON's types, as a file's content."""
    return json.dumps(value, default=_stated, indent=1).encode() + b"\n"


def _stated(value: Any) -> dict[str, Any]:
    """Its fields, less those of a column that only paired images fill."""
    blank = ("dtype", "channels") if isinstance(value, Column) and not value.dtype else ()
    return {name: item for name, item in vars(value).items() if name not in blank}


def from_json(kind: Any, value: Any) -> Any:
    """Parsed JSON as the annotated type `kind`. Unknown fields are ignored. Raises TypeError, ValueError."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:
        return None if value is None else from_json(parts[0], value)
    if origin is tuple:
        return tuple(from_json(list[parts[0]], value))  # type: ignore[valid-type]
    expected = dict if dataclasses.is_dataclass(kind) else origin or kind
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, found {str(value)[:40]!r}")
    if origin is list:
        # Class names come by the million.
        plain = set(map(type, value)) <= {parts[0]}
        return value if plain else [from_json(parts[0], item) for item in value]
    if origin is dict:
        return {name: from_json(parts[1], item) for name, item in value.items()}
    if expected is dict:
        hints = _type_hints(kind)
        return kind(**{name: from_json(hints[name], value[name]) for name in hints if name in value})
    return value


def checksum_of(content: dict[str, Any]) -> str:
    """Of a manifest's parsed JSON, so that spacing and the order of fields do not count."""
    return hashlib.sha256(json.dumps({**content, "checksum": ""}, sort_keys=True).encode()).hexdigest()


def latest_manifest(folder: str) -> Manifest | None:
    """That of the dataset which is in `folder`, or which a stopped job was moving there."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return from_json(Manifest, json.loads(storage.read(storage.join(folder, JOURNAL)))["manifest"])
    return read_manifest(folder) if storage.exists(storage.join(folder, MANIFEST)) else None


def read_manifest(folder: str) -> Manifest:
    """The manifest of the dataset in `folder`. Raises UsageError if there is none that we can read."""
    path = storage.join(folder, MANIFEST)
    try:
        data = storage.read(path)
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"{folder} has no {MANIFEST}: it is not a dataset's folder, or its job has not finished."
        ) from None
    try:
        content = json.loads(data)
        version = content["format_version"]
        if version == FORMAT_VERSION:
            return from_json(Manifest, migrated(content))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged, or was not written by beam-pipelines ({error}).") from None
    raise UsageError(f"{path} has format version {version}. Upgrade beam-pipelines to read it.")
