"""Taking charge of the output folder: what is there already, and whether it may be replaced."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import MANIFEST, REJECTS, Manifest, from_json, read_manifest
from beam_pipelines.job.identity import difference
from beam_pipelines.job.job import Job
from beam_pipelines.reading.verify import size_damage
from beam_pipelines.stages.commit import refuse_foreign_files, roll_forward
from beam_pipelines.stages.scan import listing_digest
from beam_pipelines.work.folder import Work, state_path
from beam_pipelines.work.lock import lease_output, lock_output, respect_lease
from beam_pipelines.work.submission import respect_submission


@contextlib.contextmanager
def claim_output(job: Job) -> Iterator[Manifest | None]:
    """Holds the output for `job`. Gives the manifest instead if the same job has finished there already."""
    output = job.work.output
    with lock_output(output):
        if finished := _prepare(job):
            yield finished
            return
        try:
            with lease_output(job.work):
                yield None
        except UsageError:
            if not job.work.has_runs():  # Nothing is worth keeping, and the command will have to change.
                job.work.discard()
            raise
        finally:
            storage.remove_if_empty(state_path(output))


def _prepare(job: Job) -> Manifest | None:
    output = job.work.output
    if (earlier := read_claim(output)) and earlier.output == output:
        if not job.options.run.overwrite:
            respect_submission(earlier)
        respect_lease(earlier)
    roll_forward(output)
    if not storage.exists(storage.join(output, MANIFEST)):
        refuse_foreign_files(output, [REJECTS], ours=set())
    else:
        try:
            manifest = read_manifest(output)
        except storage.StoreError:
            raise
        except UsageError as error:
            raise UsageError(f"{error} Empty the folder yourself, or choose another --output.") from None
        if not job.options.run.overwrite:
            _require_same_job(job, manifest)
            return manifest
    _take_over(job)
    return None


def _require_same_job(job: Job, manifest: Manifest) -> None:
    output = job.work.output
    change = difference(manifest.job, job.work.identity)
    if not change and manifest.job.listing != listing_digest(job):
        change = "the input has changed"
    if change:
        raise UsageError(
            f"{output} holds the output of another job: {change}. Add --overwrite to replace it."
        )
    for problem in storage.concurrently(
        lambda file: size_damage(output, file), manifest.all_files(), at=output
    ):
        if problem:
            raise UsageError(f"{output} is damaged ({problem}). Add --overwrite to write it again.")


def _take_over(job: Job) -> None:
    """Keeps what an earlier attempt at the same job finished, and clears the rest."""
    work = job.work
    earlier = read_claim(work.output)
    if earlier is not None and earlier.output != work.output:
        moved = earlier.moved_to(work.output)
        # Work in a --work_dir still belongs to the original, of which this output may be a copy.
        if moved.folder != earlier.folder:
            earlier = moved
            storage.remove_tree(earlier.scans)  # They name their pages by path.
    if earlier is not None and earlier.folder != work.folder:
        if earlier.has_runs() and not job.options.run.overwrite:
            change = difference(earlier.identity, work.identity) or "--work_dir or its own path has changed"
            raise UsageError(
                f"{work.output} holds the unfinished work of another job: {change}. "
                "Run that job's command to finish it, or add --overwrite to discard it."
            )
        if earlier.output == work.output:
            earlier.discard()
    if earlier is None or earlier.folder != work.folder:
        storage.remove_tree(work.folder)
        storage.remove_tree(state_path(work.output))
    work.sweep()
    try:
        work.claim()
    except PermissionError:
        raise UsageError(f"--output {work.output} is not writable.") from None


def read_claim(output: str) -> Work | None:
    try:
        return from_json(Work, json.loads(storage.read(state_path(output, "claim.json"))))
    except storage.StoreError:
        raise
    except (FileNotFoundError, TypeError, ValueError):
        return None
