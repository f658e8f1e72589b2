"""Plan: give every sample its label, split and final position, and share out those still to convert."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from beam_pipelines import storage, work
from beam_pipelines.errors import UsageError
from beam_pipelines.job import Job
from beam_pipelines.progress import begin_stage
from beam_pipelines.stages.plan.census import take_census
from beam_pipelines.stages.plan.decide import Plan, decide
from beam_pipelines.stages.plan.tasks import KeyFinder, Task, cut_tasks, write_rows
from beam_pipelines.stages.runs import covered_positions
from beam_pipelines.stages.scan import Scan, scans_digest


@dataclass(frozen=True)
class SavedPlan:
    """What the later stages need to know of this one."""

    plan: Plan
    keys: KeyFinder
    listing: str


def plan_tasks(scans: Iterable[Scan], job: Job) -> Iterator[Task]:
    if not job.work.is_open():
        return
    begin_stage(job.work, "Planning")
    scans = sorted(scans, key=lambda scan: scan.number)
    pages = [page for scan in scans for page in scan.pages]
    if not pages:
        raise UsageError(f"There are no images in {', '.join(found.path for found in job.inputs)}.")
    listing = scans_digest(scans)
    _keep_only_work_on(listing, job)
    census = take_census(map(work.load, pages))
    plan, assignments = decide(census, job.inputs, job.options)
    covered = covered_positions(job.work, len(plan.rows))
    rows, pending = write_rows(job.work.new_scratch("rows"), plan, assignments, covered)
    work.save(job.work.scratch("plan"), SavedPlan(plan, KeyFinder(pages, census.page_starts, rows), listing))
    begin_stage(job.work, "Converting", total=len(covered), done=int(covered.sum()))
    yield from cut_tasks(census, pages, rows, pending)


def load_plan(job: Job) -> SavedPlan:
    return work.load(job.work.scratch("plan"))


def _keep_only_work_on(listing: str, job: Job) -> None:
    """Runs made from files that have changed since are never mixed in."""
    path = storage.join(job.work.folder, "listing")
    with contextlib.suppress(FileNotFoundError):
        if storage.read(path).decode() == listing:
            return
    if job.work.has_runs() and not job.options.run.overwrite:
        raise UsageError(
            f"{job.work.output} holds the unfinished work of another job: the input has changed. "
            "Add --overwrite to discard it."
        )
    job.work.discard_results()
    storage.write(path, listing.encode())
