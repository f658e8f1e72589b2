"""The list of what each record was made from, and how it differs from that of the dataset being updated."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.manifest import FileInfo
from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan.earlier_dataset import ORIGIN, ORIGINS, Earlier
from beam_pipelines.stages.plan.reusable import reusable_path
from beam_pipelines.stages.plan.samples import look_up
from beam_pipelines.stages.planning import Plan, known_path
from beam_pipelines.stages.runs import MADE, list_runs, read_tables
from beam_pipelines.stages.source_sizes import write_source_sizes
from beam_pipelines.wording import counted, first_of, printable
from beam_pipelines.work.folder import load

_ORIGINS_A_WRITE = 1 << 18


def write_origins(job: Job, plan: Plan, made: np.ndarray, written: np.ndarray) -> list[FileInfo]:
    """`made` and the mask `written` are by position."""
    known = load(known_path(job))
    with job.work.staging.create(ORIGINS) as file:
        for wanted in (True, False):
            for start in range(0, len(written), _ORIGINS_A_WRITE):
                positions = start + np.flatnonzero(written[start : start + _ORIGINS_A_WRITE] == wanted)
                origins = np.zeros(len(positions), ORIGIN)
                for name, column in known.items():
                    origins[name] = column[plan.rows[positions]]
                origins["fingerprint"] = made["fingerprint"][positions] * wanted
                file.write(origins.tobytes())
    return [*write_source_sizes(job, known["key"][plan.rows[written]], made[written]), file.info()]


def update_notices(job: Job, plan: Plan, made: np.ndarray, written: np.ndarray) -> Iterator[str]:
    if earlier := _earlier(job):
        yield f"The update {_changes(job, earlier, plan, made, written)}."


def foreseen_notices(job: Job, plan: Plan) -> Iterator[str]:
    """From the runs that `foresee` left. What could not be written before is expected to fail again."""
    if earlier := _earlier(job):
        made = np.zeros(len(plan.rows), MADE)
        for table in read_tables(job.work, list_runs(job.work)):
            made[table.rows["position"]] = table.rows["made"]
        again = np.isin(load(known_path(job))["key"][plan.rows], earlier.dropped)
        yield f"An update would have {_changes(job, earlier, plan, made, ~again)}."
        if count := len(np.unique(plan.rows[again])):
            yield f"It would also try {counted(count, 'sample')} again that the last job did not write."


def _earlier(job: Job) -> Earlier | None:
    is_update = job.options.run.update and storage.exists(reusable_path(job))
    return load(reusable_path(job)).earlier.load() if is_update else None


def _changes(job: Job, earlier: Earlier, plan: Plan, made: np.ndarray, written: np.ndarray) -> str:
    known, old, positions = load(known_path(job)), earlier.origins, np.flatnonzero(written)
    keys, firsts = np.unique(known["key"][plan.rows[positions]], return_index=True)
    before = look_up(keys, old["key"])
    positions, before = positions[firsts[before >= 0]], before[before >= 0]
    kept = made["kept"][positions]
    splits, names = earlier.splits_of(old["key"][before]), list(plan.splits)
    now = np.searchsorted([at.stop for at in plan.splits.values()], positions, side="right")
    was = np.array([names.index(name) if name in names else -1 for name in splits.values])[splits.codes]
    differ = old["fingerprint"][before, 2] != made["fingerprint"][positions, 2]
    also = {
        "a new label": old["label"][before] != known["label"][plan.rows[positions]],
        "new text or columns": differ
        & (old["fingerprint"][before, 0] != 0)
        & (earlier.manifest.views == job.options.views.views),
        "another split": was != now,
    }
    text = (
        f"added {counted(len(keys) - len(before), 'sample')}, changed {np.sum(~kept):,}, "
        f"removed {len(np.unique(old['key'])) - len(before):,}, and kept the images of {np.sum(kept):,}"
    )
    text += "".join(f"; {mask.sum():,} got {what}" for what, mask in also.items() if mask.any())
    if np.any(~kept) and not all(found.source.tree or found.source.keys_are_names for found in job.inputs):
        text += "; if keys are row numbers and rows have moved, images have changed splits with their keys"
    if len(old) and not old["fingerprint"].any():
        text += "; no image is kept from another release, or without a sound list of origins"
    old_classes = set(earlier.manifest.classes)
    if new := [name for name in plan.classes if name not in old_classes]:
        text += f"; new classes: {printable(first_of(new))}"
    return text
