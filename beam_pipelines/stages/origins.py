"""Writing what a dataset remembers, and saying how it differs from the dataset being updated."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.families import FAMILIES, join_families, members_of
from beam_pipelines.format.manifest import FileInfo
from beam_pipelines.job.job import Job
from beam_pipelines.stages.outcomes import Outcomes
from beam_pipelines.stages.pages import UNREAD, content_of
from beam_pipelines.stages.plan.earlier_dataset import (
    DECISIONS,
    DROPPED,
    ORIGIN,
    ORIGINS,
    WRITTEN,
    Decisions,
    Earlier,
)
from beam_pipelines.stages.plan.reusable import reusable_path
from beam_pipelines.stages.plan.samples import look_up
from beam_pipelines.stages.planning import Plan, decisions_path
from beam_pipelines.stages.read import read_chosen, remote_rows
from beam_pipelines.stages.runs import MADE, contents_of, list_runs, read_tables
from beam_pipelines.stages.source_sizes import write_source_sizes
from beam_pipelines.wording import counted, first_of, printable
from beam_pipelines.work.folder import load

_ORIGINS_A_WRITE = 1 << 18


def write_origins(job: Job, plan: Plan, outcomes: Outcomes, written: np.ndarray) -> list[FileInfo]:
    """The mask `written` is by position."""
    made = outcomes.made
    known = _completed(job, plan, made, written)
    with job.work.staging.create(ORIGINS) as file:
        for wanted in (True, False):
            for start in range(0, len(written), _ORIGINS_A_WRITE):
                positions = start + np.flatnonzero(written[start : start + _ORIGINS_A_WRITE] == wanted)
                origins = np.zeros(len(positions), ORIGIN)
                origins["key"], origins["label"] = (
                    known[name][plan.rows[positions]] for name in ("key", "class")
                )
                origins["fingerprint"] = made.take(positions)["fingerprint"][:, :3] * wanted
                origins["is_piece"] = 0 if outcomes.is_cut is None else outcomes.is_cut[positions]
                file.write(origins.tobytes())
    rows = plan.rows[written]
    keys = known["key"][rows] if outcomes.keys is None else outcomes.keys[written]
    sizes = write_source_sizes(job, keys, made.compress(written))
    # A job that dealt nothing out learns of its copies only now.
    ties = [plan.families, known["content"][: len(plan.families)]]
    members = members_of(keys, join_families(len(plan.families), ties)[rows], np.arange(len(rows)))
    families = [job.work.staging.write(FAMILIES, members.tobytes())] if len(members) else []
    return [*sizes, *families, job.work.staging.write(DECISIONS, known.to_bytes().to_pybytes()), file.info()]


def _completed(job: Job, plan: Plan, made: np.ndarray, written: np.ndarray) -> Decisions:
    """The plan's decisions, with which samples were written, and the contents that the scan did not hash."""
    decisions, _ = load(decisions_path(job))
    states, contents = decisions["state"].copy(), decisions["content"].copy()
    states[plan.rows[written]] = WRITTEN
    if "content" not in decisions.columns:
        contents[plan.rows] = contents_of(made)
        # A drop follows its image, and those have not been read.
        rows = np.flatnonzero(states == DROPPED)
        rows = rows[~remote_rows(job, plan.tasks, rows)]
        for row, sample in zip(rows, read_chosen(job, plan.tasks, rows), strict=True):
            contents[row] = content_of(sample) if sample.data or sample.picture else UNREAD
    return replace(decisions, columns=decisions.columns | {"state": states, "content": contents})


def update_notices(job: Job, plan: Plan, made: np.ndarray, written: np.ndarray) -> Iterator[str]:
    if earlier := _earlier(job):
        yield f"The update {_changes(job, earlier, plan, made, written)}."


def foreseen_notices(job: Job, plan: Plan) -> Iterator[str]:
    """From the runs that `foresee` left. What could not be written before is expected to fail again."""
    if earlier := _earlier(job):
        made = np.zeros(len(plan.rows), MADE)
        for table in read_tables(job.work, list_runs(job.work)):
            made[table.rows["position"]] = table.rows["made"]
        again = np.isin(load(decisions_path(job))[0]["key"][plan.rows], earlier.dropped)
        yield f"An update would have {_changes(job, earlier, plan, made, ~again)}."
        if count := len(np.unique(plan.rows[again])):
            yield f"It would also try {counted(count, 'sample')} again that the last job did not write."


def _earlier(job: Job) -> Earlier | None:
    is_update = job.options.run.update and storage.exists(reusable_path(job))
    return load(reusable_path(job)).earlier.load() if is_update else None


def _changes(job: Job, earlier: Earlier, plan: Plan, made: np.ndarray, written: np.ndarray) -> str:
    (new, recall), old, origins = load(decisions_path(job)), earlier.decisions, earlier.origins
    rows, firsts = np.unique(plan.rows[written], return_index=True)
    is_old = np.append(old["state"] == WRITTEN, False)[recall.own[rows]]
    rows, positions = rows[is_old], np.flatnonzero(written)[firsts[is_old]]
    entries, kept = recall.own[rows], made["kept"][positions]
    before = origins["fingerprint"][look_up(old["key"][entries], origins["key"])]
    differ = (before[:, 2] != made["fingerprint"][positions, 2]) & (before[:, 0] != 0)
    codes = np.array([0, *(new.splits.index(name) + 1 for name in old.splits)])
    also = {
        "a new key": old["key"][entries] != new["key"][rows],
        "a new label": old["class"][entries] != new["class"][rows],
        "new text or columns": differ & (earlier.manifest.views == job.options.views.views),
        "another split": (codes[old["split"][entries]] != new["split"][rows]) & (recall.sure[rows] >= 0),
    }
    text = (
        f"added {counted(int(np.sum(~is_old)), 'sample')}, changed {np.sum(~kept):,}, "
        f"removed {np.sum(old['state'] == WRITTEN) - len(rows):,}, and kept the images of {np.sum(kept):,}"
    )
    text += "".join(f"; {mask.sum():,} got {what}" for what, mask in also.items() if mask.any())
    text += f"; no image is kept, as {earlier.made_anew}" if earlier.made_anew else ""
    old_classes = set(earlier.manifest.classes)
    if added := [name for name in plan.classes if name not in old_classes]:
        text += f"; new classes: {printable(first_of(added))}"
    return text
