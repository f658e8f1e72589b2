"""Tally: account for every position, and cut what is left after drops into balanced shards."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.manifest import (
    FORMAT_VERSION,
    REJECTS,
    EmbeddingInfo,
    FileInfo,
    Manifest,
    SplitInfo,
)
from beam_pipelines.job.history import with_inherited
from beam_pipelines.job.identity import files_digest
from beam_pipelines.job.job import Job
from beam_pipelines.layouts.base import Shard
from beam_pipelines.options.shards import BATCH_ORDERS, ShardOptions
from beam_pipelines.stages.assemble import Assembly
from beam_pipelines.stages.gather import SLOT, locate
from beam_pipelines.stages.notices import doubts
from beam_pipelines.stages.plan import SavedPlan, load_plan
from beam_pipelines.stages.plan.decide import Plan
from beam_pipelines.stages.plan.listed import read_missing
from beam_pipelines.stages.plan.splits import is_training
from beam_pipelines.stages.runs import KEPT, Extras, list_runs, read_tables, run_paths
from beam_pipelines.wording import counted
from beam_pipelines.work import folder as work
from beam_pipelines.work.progress import begin_stage
from transforms.sample import Drop

_MISSING = -2
_SHARD_BYTES = 256_000_000


@dataclass(frozen=True)
class _Outcomes:
    """A slot and a drop number for each position."""

    runs: list[str]
    slots: np.ndarray
    numbers: np.ndarray
    drops: list[Drop]
    extras: set[Extras]


def tally(job: Job) -> Iterator[Assembly]:
    """Also saves the manifest, as yet without shards, for Commit."""
    if not job.work.is_open():
        return
    if files_digest(job.inputs) != job.files_at_launch:
        job.work.discard_results()
        raise UsageError("The input changed while the job ran. Run the command again once it is at rest.")
    saved = load_plan(job)
    plan = saved.plan
    outcomes = _drop_whole_units(_collect(job, saved), plan, job.options.shards.order)
    dropped = np.flatnonzero(outcomes.numbers != KEPT)
    dropped = dropped[np.argsort(outcomes.numbers[dropped])]  # A view's own reason comes before a shared one.
    rows, first = np.unique(plan.rows[dropped], return_index=True)
    drops = [outcomes.drops[number] for number in outcomes.numbers[dropped[first]].tolist()]
    rejects = [drop.reason for drop in drops if drop.rejected]
    rejected_keys = saved.keys.keys(rows[np.array([drop.rejected for drop in drops], bool)])
    rejects_file = _write_rejects(
        job, itertools.chain(zip(rejected_keys, rejects, strict=True), read_missing(saved.missing))
    )
    rejects += (sys.intern(reason) for _, reason in read_missing(saved.missing))
    filtered_by = Counter(plan.filtered_by) + Counter(drop.reason for drop in drops if not drop.rejected)
    rules = job.layout.rules
    left_out = not rules.holds_embeddings and any(extra[0] for extra in outcomes.extras)
    lost = [
        f"The input's embeddings were left out: --layout {job.options.shards.layout} has no place for them."
    ]
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        layout=job.options.shards.layout,
        header=job.options.shards.header or rules.headers[0],
        compression=job.options.shards.compression,
        recipe=str(job.recipe),
        seed=job.options.run.seed,
        views=job.options.views.views,
        embedding=_embedding(outcomes.extras) if rules.holds_embeddings else None,
        order=plan.order,
        samples=plan.samples,
        written=plan.samples - plan.missing - sum(plan.filtered_by.values()) - len(rows),
        filtered=filtered_by.total(),
        rejected=len(rejects),
        filtered_by=dict(filtered_by),
        notices=[*plan.notices, *_uneven_features(outcomes.extras), *(lost if left_out else ())],
        splits={},
        files=[rejects_file],
        job=dataclasses.replace(job.work.identity, listing=saved.listing),
        num_classes=plan.num_classes,
        classes=plan.classes,
        attribute_names=plan.attribute_names,
    )
    manifest = with_inherited(manifest, job.inputs)
    manifest.notices.extend(doubts(job, plan.splits, manifest.embedding is not None))
    _enforce_limits(job, manifest, rejects)
    assemblies = _write_slots(job, saved, outcomes, manifest)
    splits = {assembly.shard.split: SplitInfo(assembly.shard.split_records, []) for assembly in assemblies}
    work.save(job.work.scratch("manifest"), dataclasses.replace(manifest, splits=splits))
    begin_stage(job.work, "Assembling", total=len(plan.rows) - len(dropped), unit="records")
    yield from assemblies


def cut_shards(sizes: np.ndarray, units: np.ndarray, options: ShardOptions) -> list[int]:
    """The bounds of shards with near-equal counts. None is empty, and adjacent parts of a unit share one."""
    total = int(sizes.sum(dtype=np.int64)) + tfrecord.FRAME_SIZE * len(sizes)
    starts = np.flatnonzero(np.concatenate([[True], units[1:] != units[:-1]]))
    count = min(options.num_shards or math.ceil(total / (options.shard_size or _SHARD_BYTES)), len(starts))
    return [*starts[np.arange(count) * len(starts) // count].tolist(), len(sizes)]


def _collect(job: Job, saved: SavedPlan) -> _Outcomes:
    """Where a retry left two final outcomes for a position, either will do."""
    runs, count = list_runs(job.work), len(saved.plan.rows)
    slots, numbers = np.zeros(count, SLOT), np.full(count, _MISSING, np.int32)
    drops: dict[Drop, int] = {}
    extras: set[Extras] = set()
    for number, table in enumerate(read_tables(job.work, runs)):
        positions = table.rows["position"]
        extras |= table.extras
        wins = table.final() | (numbers[positions] == _MISSING)
        slots[positions[wins]], numbers[positions[wins]] = (
            each[wins] for each in locate(table, number, drops)
        )
    missing = np.unique(saved.plan.rows[numbers == _MISSING])
    if len(missing):
        raise JobError(
            f"{len(missing):,} samples, such as {next(saved.keys.keys(missing[:1]))!r}, were read but never "
            "reached the writer. A step of your own that drops samples must be wrapped in transforms.Apply."
        )
    return _Outcomes(run_paths(job.work, runs), slots, numbers, list(drops), extras)


def _drop_whole_units(outcomes: _Outcomes, plan: Plan, order: str | None) -> _Outcomes:
    """Drops what belongs with a dropped position. The sound rest of a stored batch is only filtered."""
    numbers, drops, units = outcomes.numbers, outcomes.drops, plan.units
    dropped = np.flatnonzero(numbers != KEPT)
    if not len(dropped):
        return outcomes
    fallen, first = np.unique(units[dropped], return_index=True)
    mates = np.flatnonzero(np.isin(units, fallen) & (numbers == KEPT))
    numbers[mates] = len(drops) + numbers[dropped[first]][np.searchsorted(fallen, units[mates])]
    shared = [Drop(f"another of its group: {drop.reason}", drop.rejected) for drop in drops]
    if order in BATCH_ORDERS:
        for positions in (plan.splits[split] for split in plan.splits if is_training(split)):
            numbers[mates[(mates >= positions.start) & (mates < positions.stop)]] = 2 * len(drops)
        shared.append(Drop(f"--order {order}, with a dropped sample of their batch", rejected=False))
    return dataclasses.replace(outcomes, drops=drops + shared)


def _embedding(extras: set[Extras]) -> EmbeddingInfo | None:
    kinds = sorted({extra[:2] for extra in extras})
    if len(kinds) > 1:
        listed = " and ".join(f"{size} {dtype}" if size else "none" for size, dtype in kinds)
        raise UsageError(
            f"The samples have different embeddings ({listed}). Give all the same ones with --teacher and "
            "--embedding_dtype, or convert the inputs apart."
        )
    return EmbeddingInfo(*kinds[0]) if kinds and kinds[0][0] else None


def _uneven_features(extras: set[Extras]) -> Iterator[str]:
    for name, place in (("attributes", 2), ("text", 3)):
        if len({extra[place] for extra in extras}) > 1:
            yield f"Records differ in how much `{name}` they have: read it as a feature of variable length."


def _write_rejects(job: Job, rejects: Iterable[tuple[str, str]]) -> FileInfo:
    with job.work.staging.create(REJECTS) as file:
        for key, reason in rejects:
            line = json.dumps({"key": key, "reason": reason}, ensure_ascii=False)
            # The bytes of a file name that is not UTF-8 become JSON escapes.
            file.write(line.encode("utf-8", "backslashreplace") + b"\n")
    return file.info()


def _enforce_limits(job: Job, manifest: Manifest, rejects: list[str]) -> None:
    listed = f"They are listed in {storage.join(job.work.staging.folder, REJECTS)}."
    commonest = f"most often for: {Counter(rejects).most_common(1)[0][0]}" if rejects else ""
    limit = job.options.run.max_rejects.of(manifest.samples - manifest.filtered)
    if not manifest.written:
        causes = [f"{count:,} filtered by {rule}" for rule, count in manifest.filtered_by.items()]
        causes += [f"{len(rejects):,} rejected, {commonest}. {listed[:-1]}"] if rejects else []
        raise JobError(f"No sample is left to write: {'; '.join(causes)}.")
    if len(rejects) > limit:
        raise JobError(
            f"{len(rejects):,} of {manifest.samples:,} samples were rejected, {commonest}. {listed}\n"
            f"The limit is {limit:,}. To accept them and finish, add --max_rejects {len(rejects)}."
        )


def _write_slots(job: Job, saved: SavedPlan, outcomes: _Outcomes, manifest: Manifest) -> list[Assembly]:
    """Writes the slots of the kept records in their final order, and gives each shard its range of them."""
    options, plan, notices = job.options.shards, saved.plan, manifest.notices
    slots_path, runs_path = job.work.new_scratch("slots"), job.work.new_scratch("runs")
    work.save(runs_path, outcomes.runs)
    assemblies, written = [], 0
    with storage.publish(slots_path) as file:
        for split, positions in plan.splits.items():
            inside = slice(positions.start, positions.stop)
            kept = outcomes.numbers[inside] == KEPT
            if not kept.any():
                notices.append(f"The split {split} has no records left, and was not written.")
                continue
            bounds = cut_shards(outcomes.slots["size"][inside][kept], plan.units[inside][kept], options)
            count = len(bounds) - 1
            if count < (options.num_shards or 0):
                notices.append(f"The split {split} has records for only {counted(count, 'shard')}.")
            for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
                shard = Shard(
                    split=split,
                    number=number,
                    count=count,
                    records=stop - start,
                    split_records=bounds[-1],
                    num_classes=plan.num_classes,
                    recipe=manifest.recipe,
                    seed=job.options.run.seed,
                    header=manifest.header,
                    embedding=manifest.embedding,
                    classes=plan.classes if job.layout.rules.needs_names else (),
                )
                assemblies.append(Assembly(shard, slots_path, written + start, runs_path))
            for start in range(0, len(kept), 1 << 18):
                part = slice(start, start + (1 << 18))
                file.write(outcomes.slots[inside][part][kept[part]].tobytes())
            written += bounds[-1]
    return assemblies
