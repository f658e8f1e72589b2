"""Assemble: stream the records of one shard from the runs into its staged files."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beam_pipelines import storage
from beam_pipelines.format.digests import digest
from beam_pipelines.format.manifest import Manifest, ShardInfo
from beam_pipelines.job.job import Job
from beam_pipelines.layouts.base import Shard
from beam_pipelines.stages.gather import SLOT, gather_payloads
from beam_pipelines.work.folder import Stored, Work, load, save
from beam_pipelines.work.progress import count_progress

_SLOTS_A_READ = 1 << 16
_RECORDS_A_COUNT = 256


@dataclass(frozen=True)
class Assembly:
    """A shard, and where its records' slots start in the file of all slots."""

    shard: Shard
    slots: str
    start: int
    size: int
    """The bytes of its payloads."""
    runs: Stored[list[str]]
    """The runs that slots refer to."""
    draft: Stored[Manifest]
    """The dataset's manifest, as yet without shards."""


@dataclass(frozen=True)
class Receipt:
    """A shard that stands whole in the staging folder."""

    shard: Shard
    info: ShardInfo
    draft: Stored[Manifest]


def assemble(assembly: Assembly, job: Job) -> Iterator[Receipt]:
    if not job.work.is_open():
        return
    shard = assembly.shard
    path = storage.join(job.work.receipts, digest([shard.split, shard.number]))
    with contextlib.suppress(FileNotFoundError):
        earlier, info = load(path)
        if earlier == shard:
            count_progress(job.work, "Assembling", shard.records)
            yield Receipt(shard, info, assembly.draft)
            return
    storage.remove(path)
    # Fetched here, or every element of the graph would carry them.
    named = dataclasses.replace(
        shard, dataset=assembly.draft.load() if job.layout.rules.needs_names else None
    )
    staging = dataclasses.replace(job.work.staging, file_bytes=assembly.size)
    info = job.layout.write(named, _payloads(assembly, job.work), staging)
    save(path, (shard, info), durable=True)
    yield Receipt(shard, info, assembly.draft)


def _payloads(assembly: Assembly, work: Work) -> Iterator[bytes]:
    runs = assembly.runs.load()
    stop = assembly.start + assembly.shard.records
    for start in range(assembly.start, stop, _SLOTS_A_READ):
        count = min(_SLOTS_A_READ, stop - start)
        slots = storage.read_range(assembly.slots, start * SLOT.itemsize, count * SLOT.itemsize)
        for number, payload in enumerate(gather_payloads(runs, np.frombuffer(slots, SLOT)), start=1):
            yield payload
            if number % _RECORDS_A_COUNT == 0:
                count_progress(work, "Assembling", _RECORDS_A_COUNT)
        count_progress(work, "Assembling", count % _RECORDS_A_COUNT)
