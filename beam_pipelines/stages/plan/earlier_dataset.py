"""The dataset that --update starts from, and what each of its records was made from."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.column import ObjectNames
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.format.manifest import MANIFEST, Manifest, read_manifest
from beam_pipelines.format.staging import checksum_of
from beam_pipelines.job.identity import is_of_this_release
from beam_pipelines.meaning.classes import NO_LABEL
from beam_pipelines.reading.records import Records
from beam_pipelines.stages.plan.samples import Coded, look_up

ORIGINS = "index/origins.bin"
ORIGIN = np.dtype([("key", "<u8"), ("stamp", "<u8"), ("label", "<i8"), ("fingerprint", "<u4", (3,))])
"""What a record was made from. The file has one for each record of each split, and then one for each sample
that was rejected or filtered as it was converted. `key` and `stamp` are hashes."""


@dataclass(frozen=True)
class Earlier:
    manifest: Manifest
    origins: np.ndarray
    """Of its records. No sample has a fingerprint of zeros, so such a record is made anew."""
    dropped: np.ndarray
    """The key hashes of the samples that it tried, and did not write."""

    @classmethod
    def read(cls, root: str) -> Earlier | None:
        """None if there is no dataset yet. One that does not list its origins is read through."""
        if not storage.exists(storage.join(root, MANIFEST)):
            return None
        manifest = read_manifest(root)
        count = sum(split.records for split in manifest.splits.values())
        for file in (file for file in manifest.files if file.file == ORIGINS):
            with contextlib.suppress(FileNotFoundError):
                if checksum_of(data := storage.read(storage.join(root, ORIGINS))) == file.crc32c:
                    origins = np.frombuffer(data, ORIGIN)
                    if not is_of_this_release(manifest.job):
                        origins = origins.copy()
                        origins["stamp"] = origins["fingerprint"] = 0
                    return cls(manifest, origins[:count], origins["key"][count:])
        records, origins = Records(root, manifest, manifest.splits), np.zeros(count, ORIGIN)
        for shard in records.shards():
            with contextlib.suppress(DamageError, FileNotFoundError):
                for at, record in zip(shard, records.read(shard), strict=True):
                    if not isinstance(record, DamageError):
                        label = NO_LABEL if record.label is None else record.label
                        origins[at] = hash_texts([record.key])[0], 0, label, 0
        return cls(manifest, origins, np.zeros(0, np.uint64))

    def splits_of(self, keys: np.ndarray) -> Coded:
        """The split that it has for each of these key hashes, or None."""
        starts = np.cumsum([0, *(split.records for split in self.manifest.splits.values())])
        codes = np.searchsorted(starts, look_up(keys, self.origins["key"]), side="right")
        return Coded(codes.astype(np.uint16), [None, *self.manifest.splits])

    def with_object_ids(self, names: ObjectNames) -> tuple[ObjectNames, dict[int, int]]:
        """Its classes of objects keep their ids. Also gives the stored id of each that the input changed."""
        classes = {int(id): name for id, name in self.manifest.object_classes.items()}
        ids, moves = {name: id for id, name in classes.items()}, {}
        for id, name in sorted(names.classes.items()):
            if classes.get(id) == name:
                continue
            if name not in ids:
                ids[name] = max(classes) + 1 if id in classes else id
                classes[ids[name]] = name
            if ids[name] != id:
                moves[id] = ids[name]
        return replace(names, classes=classes), moves
