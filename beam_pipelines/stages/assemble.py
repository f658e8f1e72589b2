"""Assemble: stream the records of one shard from the runs into its staged files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beam_pipelines import storage, work
from beam_pipelines.identity import digest
from beam_pipelines.job import Job
from beam_pipelines.layouts.base import Shard
from beam_pipelines.manifest import ShardInfo
from beam_pipelines.progress import count_progress
from beam_pipelines.stages.gather import SLOT, gather_payloads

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
