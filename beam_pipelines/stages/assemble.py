"""Assemble: stream the records of one shard from the runs into its staged files."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.digests import digest
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.job.job import Job
from beam_pipelines.layouts.base import Shard
from beam_pipelines.stages.gather import SLOT, gather_payloads
from beam_pipelines.work import folder as work
from beam_pipelines.work.progress import count_progress

_SLOTS_A_READ = 1 << 16
_RECORDS_A_COUNT = 256


@dataclass(frozen=True)
class Assembly:
    """A shard, and where its records' slots start in the file of all slots."""

    shard: Shard
    slots: str
    start: int
    runs: str
    """The file that lists the runs which slots refer to."""


@dataclass(frozen=True)
class Receipt:
    """A shard that stands whole in the staging folder."""

    shard: Shard
    info: ShardInfo


def assemble(assembly: Assembly, job: Job) -> Iterator[Receipt]:
    if not job.work.is_open():
        return
    shard = assembly.shard
    path = storage.join(job.work.receipts, digest([shard.split, shard.number]))
    with contextlib.suppress(FileNotFoundError):
        receipt = work.load(path)
        if receipt.shard == shard:
            count_progress(job.work, "Assembling", shard.records)
            yield receipt
            return
    storage.remove(path)
    receipt = Receipt(shard, job.layout.write(shard, _payloads(assembly, job), job.work.staging))
    work.save(path, receipt, durable=True)
    yield receipt


def _payloads(assembly: Assembly, job: Job) -> Iterator[bytes]:
    runs = work.load(assembly.runs)
    stop = assembly.start + assembly.shard.records
    for start in range(assembly.start, stop, _SLOTS_A_READ):
        count = min(_SLOTS_A_READ, stop - start)
        slots = storage.read_range(assembly.slots, start * SLOT.itemsize, count * SLOT.itemsize)
        for number, payload in enumerate(gather_payloads(runs, np.frombuffer(slots, SLOT)), start=1):
            yield payload
            if number % _RECORDS_A_COUNT == 0:
                count_progress(job.work, "Assembling", _RECORDS_A_COUNT)
        count_progress(job.work, "Assembling", count % _RECORDS_A_COUNT)


def in_same_shards(assemblies: Iterable[Assembly], original: Manifest) -> Iterator[Assembly]:
    """Cuts each split where the original is cut; after rejects, into as many balanced shards."""
    for split, of_split in itertools.groupby(assemblies, lambda assembly: assembly.shard.split):
        first, before = next(of_split), original.splits[split]
        total = first.shard.split_records
        bounds = [0, *itertools.accumulate(shard.records for shard in before.shards)]
        if total != before.records:
            count = min(len(before.shards), total)
            bounds = [number * total // count for number in range(count + 1)]
        model = dataclasses.replace(
            first.shard, count=len(bounds) - 1, recipe=original.recipe, seed=original.seed
        )
        for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
            shard = dataclasses.replace(model, number=number, records=stop - start)
            yield dataclasses.replace(first, shard=shard, start=first.start + start)
