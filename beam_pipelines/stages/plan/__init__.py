"""Plan: give every sample its label, split and final position, and share out those still to convert."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.decide import Plan
from beam_pipelines.stages.plan.labelling import Labelling
from beam_pipelines.stages.plan.making import make_plan
from beam_pipelines.stages.plan.tasks import KeyFinder, Task, cut_tasks, write_rows
from beam_pipelines.stages.runs import covered_positions
from beam_pipelines.stages.scan import Scan, account_of, scans_digest
from beam_pipelines.work.folder import Work, load, save
from beam_pipelines.work.progress import begin_stage


@dataclass(frozen=True)
class SavedPlan:
    """What the later stages need to know of this one."""

    plan: Plan
    keys: KeyFinder
    listing: str
    missing: str
    """The file that names the plan's missing samples, for `read_missing`."""


def plan_tasks(scans: Iterable[Scan], job: Job) -> Iterator[Task]:
    if not job.work.is_open():
        return
    begin_stage(job.work, "Planning")
    scans = sorted(scans, key=lambda scan: scan.number)
    pages = [page for scan in scans for page in scan.pages]
    if not pages:
        raise UsageError(f"There are no images in {', '.join(found.path for found in job.inputs)}.")
    listing = scans_digest(scans, job)
    _keep_only_work_on(listing, job)
    missing = job.work.new_scratch("missing")
    labelling = Labelling(job, pages)
    listed, columns = labelling.join(missing)
    census, has_faces, pages = labelling.census, labelling.pages != pages, labelling.pages
    unused, notices = account_of(scans, job)
    listed.unused[:0], listed.notices[:0] = unused, notices
    plan, assignments = make_plan(census, listed, job, pages)
    if job.only_flags:
        job.layout.check_schema(plan.schema)
    covered = covered_positions(job.work, len(plan.rows))
    rows, pending = write_rows(job.work.new_scratch("rows"), plan, assignments, covered)
    flips = listed.object_names.flips if listed.object_names else ()
    rows = replace(rows, columns=columns, has_faces=has_faces, keypoint_flips=flips)
    keys = KeyFinder(pages, census.page_starts, rows)
    save(_plan_path(job.work), SavedPlan(plan, keys, listing, missing))
    begin_stage(job.work, "Converting", total=len(covered), done=int(covered.sum()))
    remote = not storage.has_cheap_requests(job.work.folder, *(found.path for found in job.inputs))
    yield from cut_tasks(census, pages, rows, pending, remote=remote)


def load_plan(job: Job) -> SavedPlan:
    return load(_plan_path(job.work))


def _plan_path(work: Work) -> str:
    """No edge can carry the plan: in a pipeline of the user's own, only samples reach `WriteShards`."""
    return work.scratch("plan")


def _keep_only_work_on(listing: str, job: Job) -> None:
    """Runs made from files that have changed since are never mixed in."""
    path = storage.join(job.work.folder, "listing")
    with contextlib.suppress(FileNotFoundError):
        if storage.read(path).decode() == listing:
            return
    if job.work.has_runs() and not job.options.run.replaces:
        raise UsageError(
            f"{job.work.output} holds the unfinished work of another job: the input has changed. "
            "Add --overwrite to discard it."
        )
    job.work.discard_results()
    storage.write(path, listing.encode())
