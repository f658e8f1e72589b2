"""Piece positions: how Tally finds the pieces that count, and gives each a position of its own."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.format.arrow import to_numpy
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.job.corrections import read_drops
from beam_pipelines.job.job import Job
from beam_pipelines.sources.arrivals import same_key
from beam_pipelines.stages.gather import locate
from beam_pipelines.stages.outcomes import MISSING, Outcomes, require_all
from beam_pipelines.stages.pieces import LISTED, is_shuffled, piece_ranks
from beam_pipelines.stages.plan.classes import numbered_classes
from beam_pipelines.stages.plan.corrections import of_strays
from beam_pipelines.stages.plan.tasks import NOWHERE, final_keys
from beam_pipelines.stages.planning import Plan, decisions_path
from beam_pipelines.stages.runs import (
    NO_DROP,
    NO_PIECE_LABEL,
    PIECE,
    TABLE,
    list_runs,
    read_table,
    read_tables,
    run_paths,
    whole_attempts,
)
from beam_pipelines.wording import counted
from beam_pipelines.work.folder import load
from transforms.sample import Drop

_LEFT_OUT = Drop("your pipeline", rejected=False)


def has_pieces(job: Job) -> bool:
    return job.may_multiply and storage.exists(job.work.scratch("bundles"))


def collect_pieces(job: Job, plan: Plan) -> tuple[Plan, Outcomes]:
    """The plan with a position for each piece, and their outcomes. If none has multiplied, the plan stays."""
    keys = load(decisions_path(job))[0]["key"]
    places, pieces, outcomes = _collect(job, plan, keys)
    rows, records = plan.rows[places], np.flatnonzero(outcomes.numbers == NO_DROP)
    _refuse_same_keys(job, plan, rows[records], pieces[records], outcomes.slots[records])
    if not (plan.num_classes or job.only_flags):
        plan = _with_own_classes(job, plan, pieces["label"][records])
    if LISTED in outcomes.drops:
        listed = list(read_drops(job.options))
        strays = itertools.compress(listed, ~np.isin(hash_texts(listed), np.append(keys, pieces["key"])))
        notices = [notice for notice in plan.notices if not notice.startswith("--drop lists")]
        plan = dataclasses.replace(plan, notices=[*notices, *of_strays("drop", strays)])
    if len(places) == len(plan.rows):
        return plan, dataclasses.replace(outcomes.take(np.argsort(places)), names={})
    job.refuse_pieces()
    is_cut = np.isin(rows, plan.rows[np.bincount(places) > 1])
    own_keys, units = pieces["key"] * is_cut, plan.units[places]
    by_sample = np.lexsort((own_keys, rows))
    is_first = np.append(True, (np.diff(rows[by_sample]) != 0) | (np.diff(own_keys[by_sample]) != 0))
    members = np.empty(len(rows), np.int64)
    members[by_sample] = np.cumsum(is_first) - 1
    splits = np.searchsorted([at.stop for at in plan.splits.values()], places, "right")
    if is_shuffled(job):
        ranks = piece_ranks(np.where(is_cut, own_keys, keys[units]), pieces["view"], job)
        order = np.lexsort((places, ranks, splits))
    else:
        order = np.lexsort((places, own_keys, pieces["number"], rows, splits))
    stops = np.cumsum(np.bincount(splits, minlength=len(plan.splits))).tolist()
    sources, samples = len(np.unique(rows[is_cut])), len(np.unique(members[is_cut]))
    notice = f"{counted(sources, 'sample')} of the input became {samples:,}."
    plan = dataclasses.replace(
        plan,
        samples=plan.samples + samples - sources,
        rows=rows[order],
        units=np.where(is_cut, len(keys) + members, units)[order],
        splits=dict(zip(plan.splits, map(range, [0, *stops], stops), strict=True)),
        notices=plan.notices + [notice] * (samples > sources),
    )
    return plan, dataclasses.replace(
        outcomes, members=members, is_cut=is_cut, views=int(pieces["view"].max()) + 1
    ).take(order)


def _with_own_classes(job: Job, plan: Plan, labels: np.ndarray) -> Plan:
    """Where the input has no classes, the labels that steps gave the records are class ids."""
    if (lacking := int(np.count_nonzero(labels == NO_PIECE_LABEL))) == len(labels):
        return plan
    if lacking:
        job.work.discard_results()  # Or the mended pipeline would resume them.
        raise UsageError(
            f"Your code leaves {lacking:,} of {len(labels):,} records without a label. One feature spec must "
            "read them all, so give those the label -1, or filter them."
        )
    classes = numbered_classes(np.unique(labels).tolist(), [])
    return dataclasses.replace(plan, num_classes=classes.count, classes=classes.names)


def _collect(job: Job, plan: Plan, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, Outcomes]:
    """The outcomes that count, each with its position in the plan and its PIECE."""
    runs, drops = list_runs(job.work), {_LEFT_OUT: 0}
    found = Outcomes.blank(0, run_paths(job.work, runs))
    parts = [(np.zeros(0, TABLE), np.zeros(0, PIECE), np.zeros(0, bool), found.slots, found.numbers)]
    start = 0
    for number, table in enumerate(read_tables(job.work, runs)):
        assert table.pieces is not None
        parts.append((table.rows, table.pieces, table.final(), *locate(table, number, drops)))
        found.extras.update(table.extras)
        found.columns.update(table.columns)
        found.repairs.update((at, note[1:]) for at, note in enumerate(table.notes, start) if note[1:])
        dropped = np.flatnonzero(table.rows["drop"] != NO_DROP).tolist()
        found.names.update((start + at, table.notes[at][0]) for at in dropped)
        start += len(table.rows)
    rows, pieces, final, slots, numbers = map(np.concatenate, zip(*parts, strict=True))
    del parts
    chosen = _counting(rows["position"], pieces, final, load(job.work.scratch("bundles")))
    absent = np.setdiff1d(np.arange(len(plan.rows)), rows["position"][chosen])
    require_all(plan, absent if job.only_flags else np.setdiff1d(absent, _pending(plan, absent)))
    blank, left_out = Outcomes.blank(len(absent), []), np.zeros(len(absent), PIECE)
    left_out["key"] = keys[plan.rows[absent]]
    chosen = np.append(chosen, len(rows) + np.arange(len(absent)))
    places, pieces = np.append(rows["position"], absent), np.append(pieces, left_out)
    found = dataclasses.replace(
        found,
        slots=np.append(slots, blank.slots),
        numbers=np.append(numbers, blank.numbers - MISSING),
        made=np.append(rows["made"], blank.made),
        drops=list(drops),
        keys=pieces["key"],
    )
    return places[chosen], pieces[chosen], found.take(chosen)


def _counting(
    places: np.ndarray, pieces: np.ndarray, final: np.ndarray, bundles: dict[int, int]
) -> np.ndarray:
    """For each position, what the finished bundles wrote, or else the outcomes of one whole attempt."""
    is_vouched = np.isin(pieces["writer"], np.array(list(bundles), np.uint64))
    if is_vouched.sum() != sum(bundles.values()):
        raise JobError("Files have gone from the work folder while the job ran. Run it again.")
    is_whole, is_final = whole_attempts(pieces, final)
    merit = (pieces["attempt"] | is_final.astype(np.uint64) << np.uint64(63)) * is_whole
    merit[is_vouched] = 2**64 - 1
    best = np.zeros(places.max(initial=0) + 1, np.uint64)
    np.maximum.at(best, places, merit)
    return np.flatnonzero((merit == best[places]) & (merit != 0))


def _pending(plan: Plan, among: np.ndarray) -> np.ndarray:
    """The positions that this launch has read. A pipeline of the user's own may leave those out."""
    positions = [to_numpy(task.rows()["positions"]).ravel() for task in plan.tasks if len(among)]
    return np.concatenate([[NOWHERE], *positions])


def _refuse_same_keys(job: Job, plan: Plan, rows: np.ndarray, pieces: np.ndarray, slots: np.ndarray) -> None:
    order = np.lexsort((rows, pieces["view"], pieces["key"]))
    same = (np.diff(pieces["key"][order]) == 0) & (np.diff(pieces["view"][order]) == 0)
    if same.any():
        pair = order[same.argmax() :][:2]
        table = read_table(job.work, list_runs(job.work)[slots["run"][pair[0]]])
        assert table.pieces is not None
        key = table.notes[int((table.pieces["key"] == pieces["key"][pair[0]]).argmax())][0]
        job.work.discard_results()  # Or the mended pipeline would resume them.
        raise same_key(key, final_keys(plan.tasks, rows[pair]))
