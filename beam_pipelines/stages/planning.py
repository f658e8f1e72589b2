"""The Plan stage: it applies the rules to what was scanned, and shares out the samples still to convert."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.arrow import to_list
from beam_pipelines.format.column import Column, MaskClasses, ObjectNames
from beam_pipelines.format.families import as_tie
from beam_pipelines.format.forecast import Role
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.schema import merge_schemas
from beam_pipelines.job.job import Job
from beam_pipelines.options.inheritance import inheritance_notices
from beam_pipelines.stages.copies import find_copies, seeks_copies
from beam_pipelines.stages.paired import is_wanted
from beam_pipelines.stages.plan.earlier_dataset import Earlier
from beam_pipelines.stages.plan.order import Order, arrange
from beam_pipelines.stages.plan.remarks import remarks
from beam_pipelines.stages.plan.reusable import save_reusable
from beam_pipelines.stages.plan.rules import apply_rules
from beam_pipelines.stages.plan.samples import Findings, Samples, read_pages
from beam_pipelines.stages.plan.stretches import Stretch, write_stretches
from beam_pipelines.stages.plan.tables import passes_over_annotations
from beam_pipelines.stages.plan.tasks import Task, pending_costs, task_cost, write_tasks
from beam_pipelines.stages.runs import covered_positions
from beam_pipelines.stages.scan import Scan, account_of, scans_digest
from beam_pipelines.work.folder import Work, load, save
from beam_pipelines.work.progress import begin_stage


@dataclass(frozen=True)
class Plan:
    """What the later stages need to know. A position is a record's number among all splits."""

    tasks: list[Task]
    samples: int
    """Those that were scanned, and the `missing`."""
    missing: int
    """How many files a label file lists and the input lacks. They are rejects, and have no row."""
    missing_path: str
    rows: np.ndarray
    """For each position, the row of its sample."""
    units: np.ndarray
    """For each position, a number that it shares with the positions that stand or fall with it."""
    splits: dict[str, range]
    order: str
    batch_size: int | None
    num_classes: int
    classes: list[str]
    attribute_names: list[str]
    filtered_by: dict[str, int]
    notices: list[str]
    schema: list[Column]
    unused: list[Unused]
    roles: list[Role]
    object_names: ObjectNames | None
    families: np.ndarray
    """For each row, a number that it shares with the rest of its family, or 0 if it has none."""
    masks: MaskClasses
    listing: str = ""

    def missing_files(self) -> Iterator[tuple[str, str]]:
        """The key and reason of each."""
        with storage.open_read(self.missing_path) as file:
            yield from (tuple(json.loads(line)) for line in file)


def plan_tasks(scans: Iterable[Scan], job: Job) -> Iterator[Task | Stretch]:
    if not job.work.is_open():
        return
    begin_stage(job.work, "Planning")
    scans = sorted(scans, key=lambda scan: scan.number)
    _keep_only_work_on(listing := scans_digest(scans, job), job)
    samples, order = decide(scans, job)
    covered = covered_positions(job.work, len(order.rows))
    costs = pending_costs(samples, order, covered)
    plan = write_plan(samples, order, costs, job)
    if samples.findings.earlier:
        save_reusable(job, samples, plan.schema)
    save(decisions_path(job), (samples.findings.decisions, samples.findings.recall))
    del samples
    save(unused_path(job), plan.unused)
    save(_plan_path(job.work), replace(plan, listing=listing))
    begin_stage(job.work, "Converting", total=len(covered), done=int(covered.sum()))
    if job.reads_by_position:
        yield from write_stretches(job.work.new_scratch("stretches"), plan.tasks, costs[plan.rows])
    else:
        yield from (task for task in plan.tasks if task.is_pending)


def decide(scans: Sequence[Scan], job: Job, *, is_partial: bool = False) -> tuple[Samples, Order]:
    columns = {"copy": find_copies(scans, job)} if seeks_copies(job) else {}
    if chosen := [scan.chosen for scan in scans if scan.chosen is not None]:
        columns["chosen"] = np.concatenate(chosen).astype(np.uint8)
    samples, order = arrange(apply_rules(_scanned(scans, job, is_partial).with_columns(columns), job), job)
    samples.findings.notices += remarks(samples, order, job)
    return samples, order


def rows_wanted(scans: Sequence[Scan], job: Job) -> tuple[np.ndarray, np.ndarray]:
    """For Fetch, two masks of the entries: those that the plan may choose, and those of them to fetch."""
    samples = apply_rules(_scanned(scans, job, False), job, until_splitting=True)
    is_remote = np.array([found.source.is_remote for found in job.inputs])[samples["input"]]
    masks = [samples.remaining | ~is_remote, samples.remaining & is_remote]
    if (earlier := samples.findings.earlier) and not samples.findings.awaits_sizes:
        masks[1] &= (samples["picture"] == 0) | np.isin(samples["key_hash"], earlier.dropped)
    if "entry" in samples:
        masks = [np.bincount(samples["entry"], mask) > 0 for mask in masks]
    return masks[0], masks[1]


def _scanned(scans: Sequence[Scan], job: Job, is_partial: bool) -> Samples:
    if not (pages := [(scan.input, page) for scan in scans for page in scan.pages]):
        raise UsageError(f"There are no images in {', '.join(found.path for found in job.inputs)}.")
    sources = [found.source for found in job.inputs]
    # The system's temporary folder may be in memory.
    findings = Findings(job.work.folder if storage.is_local(job.work.folder) else None, is_partial=is_partial)
    unused, notices = account_of(scans, job)
    findings.unused = [*(each for source in sources for each in source.unused), *unused]
    findings.notices = [
        *inheritance_notices(job.options),
        *(notice for source in sources for notice in source.notices),
        *notices,
    ]
    findings.schema = [column for source in sources for column in source.schema if is_wanted(column, job)]
    findings.roles = [role for source in sources for role in source.roles]
    findings.earlier = None if job.is_trial else Earlier.read(job)
    findings.dangling_links = [link for scan in scans for link in scan.account.dangling_links]
    return read_pages(pages, findings, job.options.run.seed)


def write_plan(samples: Samples, order: Order, costs: np.ndarray, job: Job) -> Plan:
    findings, schema = samples.findings, merge_schemas(samples.findings.schema)
    if job.only_flags and not passes_over_annotations(job):
        job.layout.check_schema(schema)
    with storage.publish(missing_path := job.work.new_scratch("missing")) as file:
        for batch in findings.missing or ():
            lines = zip(to_list(batch["key"]), to_list(batch["reason"]), strict=True)
            file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
    missing = findings.missing.rows if findings.missing else 0
    remote = not storage.has_cheap_requests(job.work.folder, *(found.path for found in job.inputs))
    fetches = any(found.source.is_remote for found in job.inputs)
    # Where stretches share out the work, a task is only a place to look rows up.
    target = 2**62 if job.reads_by_position else task_cost(costs, remote=remote, fetches=fetches)
    return Plan(
        tasks=write_tasks(job.work.new_scratch("tasks"), samples, order, costs, target),
        samples=len(samples) + missing,
        missing=missing,
        missing_path=missing_path,
        rows=order.rows,
        units=samples["leader"][order.rows],
        splits=order.splits,
        order=order.name,
        batch_size=order.batch_size,
        num_classes=samples.classes.count,
        classes=samples.classes.names,
        attribute_names=findings.attribute_names,
        filtered_by=findings.filtered_by,
        notices=list(dict.fromkeys(findings.notices)),
        schema=schema,
        unused=list(dict.fromkeys(findings.unused)),
        roles=list(dict.fromkeys(findings.roles)),
        object_names=findings.object_names,
        masks=findings.masks,
        families=as_tie(findings.families),
    )


def load_plan(job: Job) -> Plan:
    return replace(load(_plan_path(job.work)), unused=load(unused_path(job)))


def unused_path(job: Job) -> str:
    """Where the plan leaves what is not used. Its remedies are tried while the samples are converted."""
    return job.work.scratch("unused")


def decisions_path(job: Job) -> str:
    """Where the plan leaves its Decisions, and in an update its Recall."""
    return job.work.scratch("decisions")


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
