"""Commit: move the staged files into the output and write the manifest.

Once the journal is written, the new dataset is whole on disk, and whoever comes next finishes the move.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from beam_pipelines import storage, work
from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.kept import with_history
from beam_pipelines.manifest import MANIFEST, Manifest, SplitInfo, from_json, read_manifest, to_json
from beam_pipelines.teaching import describe_teacher
from beam_pipelines.work import Work, state_path

if TYPE_CHECKING:
    from beam_pipelines.job import Job
    from beam_pipelines.stages.assemble import Receipt


@dataclass(frozen=True)
class _Journal:
    work_folder: str
    obsolete: list[str]
    """Files of the dataset being replaced that the new one has no namesake for."""
    manifest: Manifest


def commit(receipts: Iterable[Receipt], job: Job) -> None:
    output = job.work.output
    if job.work.is_open() and not storage.exists(_journal_path(output)):
        manifest = _with_shards(work.load(job.work.scratch("manifest")), list(receipts), job.work)
        manifest = dataclasses.replace(manifest, teacher=describe_teacher(job))
        if job.original:
            manifest = with_history(manifest, job.original)
        earlier = read_manifest(output).all_files() if storage.exists(storage.join(output, MANIFEST)) else ()
        old, new = {file.file for file in earlier}, {file.file for file in manifest.all_files()}
        refuse_foreign_files(output, new, ours=old)
        journal = _Journal(job.work.folder, sorted(old - new), manifest)
        storage.write(_journal_path(output), to_json(journal), durable=True)
    roll_forward(output)


def roll_forward(output: str) -> None:
    """Finishes a commit whose journal was written, from wherever it stopped. Otherwise does nothing."""
    try:
        journal: _Journal = from_json(_Journal, json.loads(storage.read(_journal_path(output))))
    except FileNotFoundError:
        return
    storage.remove(state_path(output, "claim.json"))
    storage.remove_tree(journal.work_folder)
    storage.remove(storage.join(output, MANIFEST))
    storage.for_each(lambda name: storage.remove(storage.join(output, name)), journal.obsolete, at=output)
    storage.for_each(lambda file: _move_in(output, file.file), journal.manifest.all_files(), at=output)
    for folder in sorted({name.rpartition("/")[0] for name in journal.obsolete} - {""}, reverse=True):
        storage.remove_if_empty(storage.join(output, folder))
    # Written aside, so that a kill leaves no partial file in the dataset.
    storage.write(state_path(output, MANIFEST), to_json(journal.manifest), durable=True)
    storage.move(state_path(output, MANIFEST), storage.join(output, MANIFEST))
    storage.remove_tree(state_path(output, "staged"))
    storage.remove_tree(state_path(output))


def refuse_foreign_files(output: str, names: Iterable[str], ours: set[str]) -> None:
    """Not even --overwrite replaces a file that we did not write."""
    paths = [storage.join(output, name) for name in sorted(set(names) - ours)]
    for path, exists in zip(paths, storage.concurrently(storage.exists, paths, at=output), strict=True):
        if exists:
            raise UsageError(
                f"{path} is in the way, and no manifest says that beam-pipelines wrote it. "
                "Move it, or choose another --output."
            )


def _move_in(output: str, name: str) -> None:
    staged, target = state_path(output, "staged", name), storage.join(output, name)
    if storage.exists(staged) or not storage.exists(target):
        storage.move(staged, target)


def _with_shards(manifest: Manifest, receipts: list[Receipt], work: Work) -> Manifest:
    splits = {}
    for name in manifest.splits:
        by_number = {found.shard.number: found.info for found in receipts if found.shard.split == name}
        shards = [by_number[number] for number in sorted(by_number)]
        splits[name] = SplitInfo(sum(shard.records for shard in shards), shards)
        if splits[name].records != manifest.splits[name].records:
            raise JobError(f"Shards of the split {name} are missing from {work.staging.folder}.")
    return dataclasses.replace(manifest, splits=splits)


def _journal_path(output: str) -> str:
    return state_path(output, "journal.json")
