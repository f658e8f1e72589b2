"""Checking a dataset against its manifest."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from beam_pipelines import storage
from beam_pipelines.errors import DamageError
from beam_pipelines.format.column import IMAGE
from beam_pipelines.format.manifest import MANIFEST, REJECTS, FileInfo, Manifest, ShardInfo, checksum_of
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import file_info, loose_files, loose_names
from beam_pipelines.layouts import find_layout
from beam_pipelines.layouts.foreign_files import shared_globs, stray_files
from beam_pipelines.own_transforms import private_transforms
from beam_pipelines.runners.cpus import allotted_cpus

_RECORDS_A_TASK = 1000


def find_damage(root: str, manifest: Manifest) -> Iterator[str]:
    """Checks every checksum and count, and describes each fault with its place."""
    yield from _count_damage(root, manifest)
    layout = find_layout(manifest.layout)

    is_annotated = any(each.name == "mask" or each.name.startswith("objects/") for each in manifest.schema)

    def shard_damage(shard: ShardInfo) -> list[str]:
        problems = [problem for file in (shard, *shard.companions) for problem in _file_damage(root, file)]
        with contextlib.suppress(DamageError):  # A damaged listing is among the problems already.
            checked = storage.concurrently(
                lambda file: [*_file_damage(root, file)], loose_files(root, shard), at=root
            )
            problems += (problem for found in checked for problem in found)
        if storage.exists(storage.join(root, shard.file)):
            problems += layout.reader(root, manifest, shard).damage()
        if is_annotated and not problems:
            problems += _contradictions(root, manifest, shard)
        return problems

    # A stream buffers some of its file, and no more than four large ones should do so at once.
    for problems in storage.concurrently(
        shard_damage, manifest.all_shards(), at=root, size=lambda shard: min(shard.bytes, 16 << 20)
    ):
        yield from problems
    for file in manifest.files:
        yield from _file_damage(root, file)


def _contradictions(root: str, manifest: Manifest, shard: ShardInfo) -> Iterator[str]:
    """Records whose annotations do not fit each other, or their image."""
    annotation_fault = private_transforms("annotations").annotation_fault
    for number, record in enumerate(find_layout(manifest.layout).reader(root, manifest, shard)):
        if fault := annotation_fault(record.columns, (record.width, record.height)):
            yield f"{shard.file}: record {number}, key {record.key!r}: {fault}"


def find_undecodable(root: str, manifest: Manifest) -> Iterator[str]:
    """Decodes every image, and describes each that fails. `find_damage` has the unreadable records."""
    layout = find_layout(manifest.layout)

    def stretches() -> Iterator[tuple[ShardInfo, int, int]]:
        for shard in manifest.all_shards():
            if not any(size_damage(root, file) for file in (shard, *shard.companions)):
                # Each task opens the shard's index anew, so a large shard gets no more of them than can run.
                step = max(_RECORDS_A_TASK, -(-shard.records // allotted_cpus()))
                step = step if layout.reader(root, manifest, shard).seekable else max(1, shard.records)
                yield from (
                    (shard, at, min(at + step, shard.records)) for at in range(0, shard.records, step)
                )

    def faults(stretch: tuple[ShardInfo, int, int]) -> list[str]:
        shard, start, stop = stretch
        return [
            f"{shard.file}: record {number}, key {found.record.key!r}, cannot be decoded: {fault}"
            for number, found in enumerate(layout.reader(root, manifest, shard).read(start, stop), start)
            if not isinstance(found, DamageError)
            and (fault := _image_fault(found.record) or _paired_fault(found.record, manifest))
        ]

    # Threads are enough, as the decoders release the interpreter's lock.
    with ThreadPoolExecutor(allotted_cpus()) as pool:
        for found in pool.map(faults, stretches()):
            yield from found


def _image_fault(record: Record) -> str | None:
    from transforms.decoding import Decoding
    from transforms.sample import Sample
    from transforms.steps import DecodeStep

    stated = Sample(
        record.key, record.image, None, record.format, record.height, record.width, record.channels
    )
    decoded = DecodeStep(Decoding(max_pixels=sys.maxsize))(stated)
    if decoded.drop:
        return decoded.drop.reason
    if (decoded.width, decoded.height) != (record.width, record.height):
        return f"it has {decoded.width}x{decoded.height} pixels, not {record.width}x{record.height}"
    return None


def _paired_fault(record: Record, manifest: Manifest) -> str | None:
    from transforms.decoding import Decoding
    from transforms.errors import BadImage
    from transforms.paired import PairedImage, about, scale_between

    try:
        for name in (each.name for each in manifest.schema if each.kind == IMAGE):
            if name in record.columns:
                with about(name):
                    image = PairedImage.of_file(record.columns[name], Decoding(max_pixels=sys.maxsize))
                    scale_between((record.width, record.height), image.size)
                    image.pixels()
    except BadImage as error:
        return str(error)
    return None


def find_strays(root: str, manifest: Manifest) -> str | None:
    """A warning about files that are no damage, but that a reader would take for part of the dataset."""
    ours = {file.file for file in manifest.all_files()}
    try:
        ours.update(loose_names(root, manifest))
    except DamageError:
        return None
    return " ".join(filter(None, [*shared_globs(manifest), stray_files(root, manifest, ours)])) or None


def size_damage(root: str, file: FileInfo) -> str | None:
    """What is wrong with a file, as far as one can tell without reading it."""
    try:
        size = storage.stat(storage.join(root, file.file)).size
    except FileNotFoundError:
        return f"{file.file}: the file is missing"
    return None if size == file.bytes else f"{file.file}: the file has {size} bytes, not {file.bytes}"


def _file_damage(root: str, file: FileInfo) -> Iterator[str]:
    if problem := size_damage(root, file):
        yield problem
    elif file_info(root, file.file).crc32c != file.crc32c:
        yield f"{file.file}: the file fails its checksum"


def _count_damage(root: str, manifest: Manifest) -> Iterator[str]:
    if manifest.checksum and manifest.checksum != checksum_of(
        json.loads(storage.read(storage.join(root, MANIFEST)))
    ):
        yield f"{MANIFEST}: the file fails its checksum, so it was edited or damaged"
    if manifest.written + manifest.filtered + manifest.rejected != manifest.samples:
        yield f"{MANIFEST}: written, filtered and rejected do not add up to {manifest.samples} samples"
    for name, split in manifest.splits.items():
        found = sum(shard.records for shard in split.shards)
        if found != split.records:
            yield f"{MANIFEST}: the shards of {name} hold {found} records, not {split.records}"
    if storage.exists(path := storage.join(root, REJECTS)):
        with storage.open_read(path) as lines:
            listed = sum(1 for _ in lines)
        if listed != manifest.rejected:
            yield f"{REJECTS}: it lists {listed} rejects, not {manifest.rejected}"
