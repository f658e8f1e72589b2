"""Commit: move the staged files into the output and write the manifest.

Once the journal is written, the new dataset is whole on disk, and whoever comes next finishes the move.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, JobError, UsageError
from beam_pipelines.format.manifest import JOURNAL, MANIFEST, Manifest, SplitInfo, from_json, to_json
from beam_pipelines.format.privacy import cleaner, public_manifest
from beam_pipelines.format.record import Record
from beam_pipelines.format.staging import loose_names
from beam_pipelines.job.job import Job
from beam_pipelines.job.protection import earlier_names
from beam_pipelines.layouts.foreign_files import stray_files
from beam_pipelines.reading.records import Records
from beam_pipelines.reading.replacement import lease_seconds
from beam_pipelines.stages.assemble import Receipt
from beam_pipelines.stages.result_checks import RECORDS, look_at_records
from beam_pipelines.storage.tree import Tree
from beam_pipelines.work.folder import Work, state_path


@dataclass(frozen=True)
class _Journal:
    work_folder: str
    obsolete: list[str]
    """Files of the dataset being replaced that the new one has no namesake for."""
    manifest: Manifest


def commit(receipts: Iterable[Receipt], job: Job) -> None:
    output = job.work.output
    if job.work.is_open() and not storage.exists(_journal_path(output)):
        manifest = _with_shards(list(receipts), job.work)
        staging = job.work.staging
        manifest.files.extend(job.layout.describe(manifest, staging))
        manifest.notices.extend(look_at_records(_first_records(staging.folder, manifest), manifest.notices))
        old = earlier_names(output)
        new = {*(file.file for file in manifest.all_files()), *loose_names(staging.folder, manifest)}
        refuse_foreign_files(output, new, ours=old)
        if strays := stray_files(output, manifest, ours=old | new):
            raise UsageError(f"{strays} Then run the same command again, which will finish the job.")
        manifest = public_manifest(manifest, cleaner(job.config))
        journal = _Journal(job.work.folder, sorted(old - new - {MANIFEST}), manifest.with_checksum())
        storage.write(_journal_path(output), to_json(journal), durable=True)
    roll_forward(output)


def roll_forward(output: str) -> None:
    """Finishes a commit whose journal was written, from wherever it stopped. Otherwise does nothing."""
    if not (journal := _read_journal(output)):
        return
    storage.remove(state_path(output, "claim.json"))
    storage.remove_tree(journal.work_folder)
    if storage.exists(storage.join(output, MANIFEST)):
        storage.remove(storage.join(output, MANIFEST))
        time.sleep(lease_seconds(output))  # Whoever has the old dataset open notices within this time.
    storage.for_each(lambda name: storage.remove(storage.join(output, name)), journal.obsolete, at=output)
    storage.for_each(lambda file: _move_in(output, file.file), journal.manifest.all_files(), at=output)
    storage.for_each(lambda name: _move_in(output, name), loose_names(output, journal.manifest), at=output)
    for folder in sorted(_folders(journal.obsolete), reverse=True):
        storage.remove_if_empty(storage.join(output, folder))
    # The moves must outlast a power cut if the manifest does.
    if any(shard.loose for shard in journal.manifest.all_shards()):
        storage.sync_file_system(output)
    for folder in {"", *_folders(file.file for file in journal.manifest.all_files())}:
        storage.sync_dir(storage.join(output, folder))
    # Written aside, so that a kill leaves no partial file in the dataset.
    storage.write(state_path(output, MANIFEST), to_json(journal.manifest), durable=True)
    storage.move(state_path(output, MANIFEST), storage.join(output, MANIFEST))
    storage.sync_dir(output)
    storage.remove_tree(state_path(output, "staged"))
    storage.remove_tree(state_path(output))


def pending_names(output: str) -> list[str]:
    """The files that `roll_forward` would yet delete or replace."""
    if not (journal := _read_journal(output)):
        return []
    staged = Tree(state_path(output, "staged")).glance()
    return [MANIFEST, *journal.obsolete, *(node.path for node in staged if not node.is_dir)]


def refuse_foreign_files(output: str, names: Iterable[str], ours: set[str]) -> None:
    """Not even --overwrite replaces a file that we did not write."""
    names = set(names)
    folders = _folders(names)
    present = {"", *(folder for folder in folders if storage.is_dir(storage.join(output, folder)))}
    # In an object store, a file and a folder may have the same name.
    wanted = names | (folders - present) if storage.is_local(output) else names
    paths = [
        storage.join(output, name) for name in sorted(wanted - ours) if name.rpartition("/")[0] in present
    ]
    for path, is_taken in zip(paths, storage.concurrently(storage.lexists, paths, at=output), strict=True):
        if is_taken:
            raise UsageError(
                f"{path} is in the way, and no manifest says that beam-pipelines wrote it. "
                "Move it, or choose another --output."
            )


def _first_records(root: str, manifest: Manifest) -> list[Record]:
    with contextlib.suppress(DamageError):  # The layout points at a file of the input that has gone since.
        return list(itertools.islice(Records(root, manifest, list(manifest.splits)[:1]), RECORDS))
    return []


def _folders(names: Iterable[str]) -> set[str]:
    """Every folder on the way to these files."""
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return parents | _folders(parents) if parents else parents


def _move_in(output: str, name: str) -> None:
    staged, target = state_path(output, "staged", name), storage.join(output, name)
    if storage.exists(staged) or not storage.exists(target):
        storage.move(staged, target)


def _with_shards(receipts: list[Receipt], work: Work) -> Manifest:
    manifest, splits = receipts[0].draft.load(), {}
    for name in manifest.splits:
        by_number = {found.shard.number: found.info for found in receipts if found.shard.split == name}
        shards = [by_number[number] for number in sorted(by_number)]
        splits[name] = SplitInfo(sum(shard.records for shard in shards), shards)
        if splits[name].records != manifest.splits[name].records:
            raise JobError(f"Shards of the split {name} are missing from {work.staging.folder}.")
    return dataclasses.replace(manifest, splits=splits)


def _read_journal(output: str) -> _Journal | None:
    try:
        return from_json(_Journal, json.loads(storage.read(_journal_path(output))))
    except FileNotFoundError:
        return None


def _journal_path(output: str) -> str:
    return storage.join(output, JOURNAL)
