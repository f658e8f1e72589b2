"""Keeping a job from deleting or replacing what it reads."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.manifest import MANIFEST, read_manifest
from beam_pipelines.format.staging import loose_files
from beam_pipelines.job.inputs import Input
from beam_pipelines.storage import real_path


def refuse_replacing(inputs: Sequence[Input], output: str) -> None:
    """An input may lie inside the output, but not among the files that --overwrite would remove."""
    root = f"{real_path(output)}/"
    for found in inputs:
        if not found.from_python and (path := real_path(found.path)).startswith(root):
            part = path.removeprefix(root)
            if any(
                f"{name}/".startswith(f"{part}/") or fnmatch.fnmatch(name, part)
                for name in earlier_names(output)
            ):
                raise UsageError(f"{found.path} is part of the dataset in {output}. Choose another --output.")


def earlier_names(output: str) -> set[str]:
    """The files of the dataset being replaced. Those whose listing is damaged are no longer known as ours."""
    if not storage.exists(storage.join(output, MANIFEST)):
        return set()
    manifest = read_manifest(output)
    names = {file.file for file in manifest.all_files()}
    for shard in manifest.all_shards():
        with contextlib.suppress(DamageError):
            names.update(file.file for file in loose_files(output, shard))
    if storage.is_local(output):  # A folder in the place of one of our files is someone else's.
        return {name for name in names if not storage.is_dir(storage.join(output, name))}
    return names
