"""Tally: account for every position, and cut what is left after drops into balanced shards."""

from __future__ import annotations

import dataclasses
import itertools
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from beam_pipelines import storage
from beam_pipelines.errors import JobError, UsageError
from beam_pipelines.format import tfrecord
from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.format.manifest import (
    FORMAT_VERSION,
    REJECTS,
    EmbeddingInfo,
    Manifest,
    SplitInfo,
)
from beam_pipelines.format.schema import merge_schemas
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.history import with_inherited
from beam_pipelines.job.identity import files_digest
from beam_pipelines.job.job import Job
from beam_pipelines.job.updating import earlier_manifest
from beam_pipelines.layouts.base import Shard
from beam_pipelines.options.labels import NONE
from beam_pipelines.options.shards import BATCH_ORDERS, ShardOptions
from beam_pipelines.stages.assemble import Assembly
from beam_pipelines.stages.fetch import reject_limit
from beam_pipelines.stages.freeing import Needed, require_unfreed, runs_needed
from beam_pipelines.stages.lists import whereabouts, write_list, write_repairs
from beam_pipelines.stages.origins import update_notices, write_origins
from beam_pipelines.stages.outcomes import Outcomes, collect
from beam_pipelines.stages.piece_positions import collect_pieces, has_pieces
from beam_pipelines.stages.plan.selection import WITHOUT_TRAINING
from beam_pipelines.stages.planning import Plan, load_plan
from beam_pipelines.stages.read import remote_rows
from beam_pipelines.stages.result_checks import look_at_embeddings
from beam_pipelines.stages.runs import NO_DROP, Extras
from beam_pipelines.stages.shared_images import shared_images
from beam_pipelines.wording import counted
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress import begin_stage
from transforms.sample import Drop

_OPTIONAL = {"attributes": 2, "text": 3}
"""Their places in Extras."""
_SHARD_BYTES = 256_000_000
_SLOTS_A_WRITE = 1 << 18


def tally(job: Job) -> Iterator[Assembly]:
    if not job.work.is_open():
        return
    if files_digest(job.inputs) != job.files_at_launch:
        job.work.discard_results()
        raise UsageError("The input changed while the job ran. Run the command again once it is at rest.")
    plan = load_plan(job)
    if job.original:
        plan = _with_stored_batches(plan, job.original)
    plan, outcomes = collect_pieces(job, plan) if has_pieces(job) else (plan, collect(job.work, plan))
    outcomes = _drop_whole_units(outcomes, plan)
    dropped = np.flatnonzero(outcomes.numbers != NO_DROP)
    dropped = dropped[np.argsort(outcomes.numbers[dropped])]  # A view's own reason comes before a shared one.
    members = plan.rows if outcomes.members is None else outcomes.members
    first = np.unique(members[dropped], return_index=True)[1]
    drops = [outcomes.drops[number] for number in outcomes.numbers[dropped[first]].tolist()]
    rejects = [drop.reason for drop in drops if drop.rejected]
    rejected = dropped[first][np.array([drop.rejected for drop in drops], bool)]
    places = whereabouts(job, plan, plan.rows[rejected])
    lines = zip(outcomes.keys_at(rejected, plan), rejects, places, strict=True)
    listed = itertools.chain(lines, plan.missing_files())
    rejects_file = write_list(job, REJECTS, listed)
    written = outcomes.numbers == NO_DROP
    repairs, repairs_files = write_repairs(job, plan, outcomes.repairs, written, outcomes.made["kept"])
    objects = plan.object_names or ObjectNames({})
    rejects += (sys.intern(reason) for _, reason in plan.missing_files())
    filtered_by = Counter(plan.filtered_by) + Counter(drop.reason for drop in drops if not drop.rejected)
    rules = job.layout.rules
    left_out = not rules.holds_embeddings and any(extra[0] for extra in outcomes.extras)
    lost = [
        f"The input's embeddings were left out: --layout {job.options.shards.layout} has no place for them."
    ]
    teacher, column = job.found_teacher, job.teacher.column if job.teacher else None
    shape = teacher and teacher.probe and teacher.probe.shape
    taught = [Column(column, "float", shape)] if column and shape else []
    declared = [*(each for each in plan.schema if each.name != column), *taught]
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        layout=job.options.shards.layout,
        header=job.options.shards.header or rules.headers[0],
        compression=job.options.shards.compression,
        recipe=str(job.recipe),
        seed=job.options.run.seed,
        views=max(job.options.views.views, outcomes.views),
        embedding=_embedding(outcomes.extras) if rules.holds_embeddings else None,
        teacher=teacher.info if teacher and not column else None,
        column_teachers={column: teacher.info} if teacher and column else {},
        config=job.config,
        updated=earlier_manifest(job.options) is not None,
        order=plan.order,
        batch_size=plan.batch_size,
        channels=job.decoding.channels or len(job.decoding.bands or ()) or None,
        dtype=None if job.decoding.keep_numbers else job.decoding.deep_type,
        paired=all(found.source.paired for found in job.inputs),
        samples=plan.samples,
        written=plan.samples - plan.missing - sum(plan.filtered_by.values()) - len(drops),
        filtered=filtered_by.total(),
        rejected=len(rejects),
        filtered_by=dict(filtered_by),
        notices=[
            *update_notices(job, plan, outcomes.made, written),
            *plan.notices,
            *job.notices,
            *shared_images(plan, outcomes.made, written),
            *_uneven_features(outcomes.extras),
            *(lost if left_out else ()),
        ],
        splits={},
        files=[rejects_file, *repairs_files, *write_origins(job, plan, outcomes, written)],
        job=dataclasses.replace(job.work.identity, listing=plan.listing),
        num_classes=plan.num_classes,
        classes=plan.classes,
        attribute_names=plan.attribute_names,
        schema=merge_schemas(declared, outcomes.columns),
        unused=plan.unused,
        object_classes={str(id): name for id, name in sorted(objects.classes.items())},
        keypoint_names=list(objects.keypoints),
        keypoint_flips=list(objects.flips),
        **plan.masks.fields(),
        repairs=repairs,
        optional_fields=[name for name, at in _OPTIONAL.items() if any(e[at] for e in outcomes.extras)],
        group_column=None if job.options.labels.group_column == NONE else job.options.labels.group_column,
    )
    manifest = with_inherited(manifest, job.inputs, job.original, copied=job.encoding.copies_records)
    manifest = job.input_outputs.described(manifest)
    manifest.notices.extend(look_at_embeddings(job, manifest))
    _enforce_limits(job, plan, outcomes, manifest, rejects)
    trained = [written[at.start : at.stop].any() for name, at in plan.splits.items() if is_training(name)]
    if trained and not any(trained) and not any(map(is_training, _rejected_splits(plan, outcomes))):
        causes = "; ".join(f"{count:,} filtered by {rule}" for rule, count in filtered_by.items())
        raise JobError(f"No training sample is left: {causes}. {WITHOUT_TRAINING}")
    manifest.notices.extend(job.layout.notices(manifest))
    shards = list(_shards(job, plan, outcomes, manifest))
    needed = _plan_freeing(job, shards, outcomes, written, drops)
    splits = {shard.split: SplitInfo(shard.split_records, []) for shard in shards}
    draft, runs = job.work.store(dataclasses.replace(manifest, splits=splits)), job.work.store(outcomes.runs)
    slots = _write_slots(job.work, outcomes)
    begin_stage(job.work, "Assembling", total=len(plan.rows) - len(dropped), unit="records")
    sizes, start = outcomes.slots["size"][written], 0
    for shard, its_runs in zip(shards, needed, strict=True):
        size = int(sizes[start : start + shard.records].sum(dtype=np.int64))
        yield Assembly(shard, slots, start, size, runs, draft, its_runs)
        start += shard.records


def _plan_freeing(
    job: Job, shards: list[Shard], outcomes: Outcomes, written: np.ndarray, drops: list[Drop]
) -> list[list[Needed]]:
    """No run is freed while a resumed job might convert a reject, and so cut other shards."""
    numbers, is_freed = outcomes.slots["run"][written], outcomes.slots["stored"][written] == 0
    require_unfreed(shards, numbers, is_freed, outcomes.runs, job.work)
    if job.reads_by_position and not any(drop.may_pass for drop in drops):
        return runs_needed(shards, numbers, outcomes.runs, job.work)
    return [[] for _ in shards]


def cut_shards(sizes: np.ndarray, units: np.ndarray, options: ShardOptions) -> list[int]:
    """The bounds of shards with near-equal counts. None is empty, and adjacent parts of a unit share one."""
    total = int(sizes.sum(dtype=np.int64)) + tfrecord.FRAME_SIZE * len(sizes)
    starts = np.flatnonzero(np.concatenate([[True], units[1:] != units[:-1]]))
    count = min(options.num_shards or math.ceil(total / (options.shard_size or _SHARD_BYTES)), len(starts))
    return [*starts[np.arange(count) * len(starts) // count].tolist(), len(sizes)]


def _with_stored_batches(plan: Plan, original: Manifest) -> Plan:
    """The plan of `embed`, in which the records of each of the original's batches stand or fall together."""
    if not (size := original.batch_size):
        # Batches of unknown size cannot be kept whole, so none are promised.
        return dataclasses.replace(plan, order="source" if original.order in BATCH_ORDERS else original.order)
    units = plan.units.copy()
    for split in filter(is_training, plan.splits):
        inside = units[plan.splits[split].start : plan.splits[split].stop]
        # The views of a batch have the same least unit.
        least = np.minimum.reduceat(inside, np.arange(0, len(inside), size))
        inside[:] = np.repeat(least, size)[: len(inside)]
    return dataclasses.replace(plan, units=units, order=original.order, batch_size=size)


def _drop_whole_units(outcomes: Outcomes, plan: Plan) -> Outcomes:
    """Drops what belongs with a dropped position. The sound rest of a stored batch is only filtered."""
    numbers, drops, units = outcomes.numbers, outcomes.drops, plan.units
    dropped = np.flatnonzero(numbers != NO_DROP)
    if not len(dropped):
        return outcomes
    fallen, first = np.unique(units[dropped], return_index=True)
    mates = np.flatnonzero(np.isin(units, fallen) & (numbers == NO_DROP))
    numbers[mates] = len(drops) + numbers[dropped[first]][np.searchsorted(fallen, units[mates])]
    shared = [Drop(f"another of its group: {drop.reason}", drop.rejected) for drop in drops]
    if plan.batch_size:
        for positions in (plan.splits[split] for split in plan.splits if is_training(split)):
            numbers[mates[(mates >= positions.start) & (mates < positions.stop)]] = 2 * len(drops)
        shared.append(Drop(f"--order {plan.order}, with a dropped sample of their batch", rejected=False))
    return dataclasses.replace(outcomes, drops=drops + shared)


def _embedding(extras: set[Extras]) -> EmbeddingInfo | None:
    kinds = sorted({(*extra[:2], extra[4:]) for extra in extras})
    if len(kinds) > 1:
        listed = " and ".join(
            f"{' x '.join(map(str, shape)) or size} {dtype}" if size else "none"
            for size, dtype, shape in kinds
        )
        raise UsageError(
            f"The samples have different embeddings ({listed}). Give all the same ones with --teacher and "
            "--embedding_dtype, or convert the inputs apart."
        )
    return EmbeddingInfo(*kinds[0]) if kinds and kinds[0][0] else None


def _uneven_features(extras: set[Extras]) -> Iterator[str]:
    for name, place in _OPTIONAL.items():
        if len({extra[place] for extra in extras}) > 1:
            yield f"Records differ in how much `{name}` they have: read it as a feature of variable length."


def _rejected_splits(plan: Plan, outcomes: Outcomes) -> Iterator[str]:
    """Those that have rejects, and no record."""
    for split, positions in plan.splits.items():
        numbers = outcomes.numbers[positions.start : positions.stop]
        if NO_DROP not in numbers and any(outcomes.drops[at].rejected for at in np.unique(numbers)):
            yield split


def _enforce_limits(job: Job, plan: Plan, outcomes: Outcomes, manifest: Manifest, rejects: list[str]) -> None:
    listed = f"They are listed in {storage.join(job.work.staging.folder, REJECTS)}."
    commonest = f"most often for: {Counter(rejects).most_common(1)[0][0]}" if rejects else ""
    is_remote = any(found.source.is_remote for found in job.inputs)
    remote = int(remote_rows(job, plan.tasks, np.unique(plan.rows)).sum()) if is_remote else 0
    limit = reject_limit(job, manifest.samples - manifest.filtered, remote)
    if outcomes.members is not None:  # The many tiles of the sound images must not excuse the lost ones.
        is_reject = np.array([*(drop.rejected for drop in outcomes.drops), False])[outcomes.numbers]
        sound = np.unique(plan.rows[outcomes.numbers == NO_DROP])
        lost = len(np.setdiff1d(plan.rows[is_reject], sound)) + plan.missing
        limit = whole if lost > (whole := reject_limit(job, len(sound) + lost, remote)) else limit
    if not manifest.written:
        causes = [f"{count:,} filtered by {rule}" for rule, count in manifest.filtered_by.items()]
        causes += [f"{len(rejects):,} rejected, {commonest}. {listed[:-1]}"] if rejects else []
        raise JobError(f"No sample is left to write: {'; '.join(causes)}.")
    if len(rejects) > limit:
        raise JobError(
            f"{len(rejects):,} of {manifest.samples:,} samples were rejected, {commonest}. {listed}\n"
            f"The limit is {limit:,}. To accept them and finish, add --max_rejects {len(rejects)}."
        )
    if (lost_splits := list(_rejected_splits(plan, outcomes))) and "max_rejects" not in job.config:
        raise JobError(
            f"Rejects leave nothing of the split {lost_splits[0]}. {listed}\n"
            f"To finish without that split, add --max_rejects {len(rejects)}."
        )


def _shards(job: Job, plan: Plan, outcomes: Outcomes, manifest: Manifest) -> Iterator[Shard]:
    """In the order of their records. Adds to the manifest's notices."""
    for split, positions in plan.splits.items():
        inside = slice(positions.start, positions.stop)
        written = outcomes.numbers[inside] == NO_DROP
        if not written.any():
            manifest.notices.append(f"The split {split} has no records left, and was not written.")
            continue
        options = job.options.shards
        before = job.original.splits[split].shards if job.original else []
        if before and written.all():
            bounds = [0, *itertools.accumulate(shard.records for shard in before)]
        else:
            options = dataclasses.replace(options, num_shards=len(before)) if before else options
            bounds = cut_shards(outcomes.slots["size"][inside][written], plan.units[inside][written], options)
        count = len(bounds) - 1
        if count < (options.num_shards or 0):
            manifest.notices.append(f"The split {split} has records for only {counted(count, 'shard')}.")
        for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
            yield Shard(
                split=split,
                number=number,
                count=count,
                records=stop - start,
                split_records=bounds[-1],
                num_classes=manifest.num_classes,
                recipe=manifest.recipe,
                seed=manifest.seed,
                header=manifest.header,
                embedding=manifest.embedding,
                file_prefix=_file_prefix(split, plan.splits),
            )


def _file_prefix(split: str, splits: Collection[str]) -> str:
    """`train-*` must not take the shards of the split `train-dev`, so those are `train_dev-*`."""
    if not any(split.startswith(f"{other}-") for other in splits):
        return ""
    prefix = split.replace("-", "_")
    while prefix in splits:
        prefix += "_"
    return prefix


def _write_slots(work: Work, outcomes: Outcomes) -> str:
    """The path of a file with the slot of every record, in their final order."""
    with storage.publish(path := work.new_scratch("slots")) as file:
        for start in range(0, len(outcomes.slots), _SLOTS_A_WRITE):
            part = slice(start, start + _SLOTS_A_WRITE)
            file.write(outcomes.slots[part].compress(outcomes.numbers[part] == NO_DROP).tobytes())
    return path
