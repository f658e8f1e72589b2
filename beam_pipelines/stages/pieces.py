"""Pieces: the samples that a job makes of one sample of its input, such as tiles.

The plan has positions only for the input's samples. In a job whose samples may multiply, each outcome is
written at the position of its source, with its own key. `piece_positions.py` then gives each its own.
"""

from __future__ import annotations

import dataclasses
import functools
import secrets
import struct
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.job.job import Job
from beam_pipelines.sources.arrivals import same_key
from beam_pipelines.stages.plan.samples import draw
from beam_pipelines.stages.planning import decisions_path, load_plan
from beam_pipelines.stages.runs import (
    NO_PIECE_LABEL,
    PIECE,
    TABLE,
    RunTable,
    RunWriter,
)
from beam_pipelines.stages.write import write_outcomes
from beam_pipelines.work.folder import load, save
from transforms.sample import Drop, Sample

_ROW = struct.Struct("<QQQqiII")  # Of PIECE.
LISTED = Drop("--drop", rejected=False)
_outlines: dict[str, _Outline] = {}


class Bundle(NamedTuple):
    """A writer that has finished. Beam passes this on once, however often it has retried the bundle."""

    writer: int
    outcomes: int


class _Outline(NamedTuple):
    """The little that a worker keeps of the plan."""

    split_stops: list[int]
    num_classes: int


class PieceWriter(RunWriter):
    """With `in_order`, the pieces of a source arrive together, so the next source shows that none is missing.

    Otherwise only its Bundle vouches for what it wrote, and a resumed job converts those samples again.
    """

    def __init__(self, job: Job, *, in_order: bool = True, kept: bool = False) -> None:
        super().__init__(job.work, kept=kept)
        self._job, self._in_order = job, in_order
        self._id = self._attempt = secrets.randbits(62) + 1
        self._source: str | None = None
        self._at: Counter[int] = Counter()
        self._names: set[tuple[str, int | None]] = set()
        self._pieces, self._notes, self._outcomes = bytearray(), list[list[str]](), 0

    def write(self, sample: Sample) -> tuple[dict[str, int], int]:
        """What `write_outcomes` returns, and how many of the sample's positions no other piece has had."""
        is_next = sample.source_key != self._source
        if is_next:
            self._end_attempt()
            self._source = sample.source_key
        self._flush_if_due(by_time=is_next)
        is_listed = self._listed and sample.key != sample.source_key
        if is_listed and str(hash_texts([sample.key])[0]) in self._listed:
            sample = sample.filtered(LISTED.reason)
        if sample.drop is None:
            if (name := (sample.key, sample.view)) in self._names:
                raise same_key(sample.key, [sample.source_key or sample.key])
            self._names.add(name)
            if not self._job.only_flags:
                _check_label(sample, _outline(self._job).num_classes)
        self._sample, before = sample, len(self._at)
        return write_outcomes([sample], self, self._job), len(self._at) - before

    def turn_to(self, first: int, last: int) -> None:
        """`write` has done that, where it does not part the pieces of a source without need."""

    def finish(self) -> Bundle:
        self._end_attempt()
        self.flush()
        return Bundle(self._id, self._outcomes)

    @functools.cached_property
    def _listed(self) -> Container[str]:
        """The hashes of the keys that --drop names. The plan has applied those of the input."""
        return _listed_drops(decisions_path(self._job)) if self._job.options.selection.drop else ()

    def _end_attempt(self) -> None:
        if self._in_order and self._at:
            self._pieces[-4:] = self._at.total().to_bytes(4, "little")
        self._attempt += 1
        self._at, self._names = Counter(), set()

    def _add(self, position: int, rows: bytes, entries: list[bytes]) -> None:
        """Pieces come one at a time."""
        super()._add(position, rows, entries)
        sample, number = self._sample, self._at[position]
        if number == 1:
            self._job.refuse_pieces()
        view = -1 if sample.view is None else sample.view
        label = NO_PIECE_LABEL if sample.label is None or sample.drop else sample.label
        self._pieces += _ROW.pack(self._id, self._attempt, 0, label, view, number * self._in_order, 0)
        self._notes.append([sample.key, *self._repairs.pop(position, ())])
        self._at[position] += 1
        self._outcomes += 1

    def _table(self) -> tuple[RunTable, np.ndarray]:
        rows, pieces = np.frombuffer(self._rows, TABLE), np.frombuffer(self._pieces, PIECE).copy()
        notes, self._pieces, self._notes = self._notes, bytearray(), []
        pieces["key"] = hash_texts(note[0] for note in notes)
        order = run_order(rows["position"], pieces, self._job)
        table = RunTable(rows[order], list(self._drops), self._extras, self._columns)
        return dataclasses.replace(table, pieces=pieces[order], notes=[notes[at] for at in order]), order


@functools.lru_cache(maxsize=1)
def _listed_drops(decisions: str) -> Container[str]:
    return load(decisions)[0].lists.get("drop", ())


def run_order(positions: np.ndarray, pieces: np.ndarray, job: Job) -> np.ndarray:
    """The final order, as far as one run shows it. It lets Assemble read each run in long stretches."""
    if len(np.unique(positions)) == len(positions) or not is_shuffled(job):
        return np.lexsort((pieces["number"], positions))
    splits = np.searchsorted(_outline(job).split_stops, positions, "right")
    return np.lexsort((pieces["view"], piece_ranks(pieces["key"], pieces["view"], job), splits))


def _outline(job: Job) -> _Outline:
    if job.work.launch not in _outlines:
        plan = load_plan(job)
        _outlines[job.work.launch] = _Outline([at.stop for at in plan.splits.values()], plan.num_classes)
    return _outlines[job.work.launch]


def _check_label(sample: Sample, num_classes: int) -> None:
    """If the input has classes, a step can only choose among them. A negative label is none."""
    label = sample.label
    if isinstance(label, int | np.integer):
        is_sound = NO_PIECE_LABEL < label < (num_classes or 2**63 - 1)
    else:
        is_sound = label is None and not num_classes
    if not is_sound:
        wanted = f"a class id from 0 to {num_classes - 1}" if num_classes else "a whole number"
        raise UsageError(
            f"The sample {sample.key!r} has the label {label!r}, which is not {wanted}. For other classes, "
            "give a label file, or give open_job the input None and samples of your own."
        )


def note_bundles(bundles: Iterable[Bundle], job: Job) -> None:
    if job.may_multiply and job.work.is_open():
        save(job.work.scratch("bundles"), dict(bundles))


def is_shuffled(job: Job) -> bool:
    order = job.options.shards.order
    return order != "source" if order else not all(found.source.ordered for found in job.inputs)


def piece_ranks(keys: np.ndarray, views: Sequence[int] | np.ndarray, job: Job) -> np.ndarray:
    """The draws by which the plan would have shuffled samples with these key hashes."""
    seed, options = job.options.run.seed, job.options.views
    ranks = draw(keys, seed, "order")
    for view in range(options.views) if options.views > 1 and options.view_order == "apart" else ():
        ranks = np.where(np.equal(views, view), draw(keys, seed, f"view {view}"), ranks)
    return ranks
