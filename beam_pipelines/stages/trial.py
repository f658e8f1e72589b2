"""Trying flags before they are offered, by planning the job with them and converting a few samples.

A trial scans only a part of a large input, so it stays quick on millions of files.
"""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from beam_pipelines.errors import JobError, UsageError, usage_errors
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.shuffling import spaced
from beam_pipelines.job.inputs import open_inputs
from beam_pipelines.job.job import Job, make_job
from beam_pipelines.job.updating import earlier_manifest
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import with_arguments
from beam_pipelines.questions import Choice, question, remedies, split_question, split_remedies
from beam_pipelines.stages.estimate import converted_samples
from beam_pipelines.stages.planning import Plan, decide, unused_path, write_plan
from beam_pipelines.stages.scan import list_parts, scan_part
from beam_pipelines.wording import counted, first_of
from beam_pipelines.work.folder import load, save

_PARTS, _ENTRIES, _LEAST_ENTRIES = 128, 10_000, 32
_CONVERTED = 8
_LEAST_KEPT = 0.95
_MOST_TRIALS, _MOST_REMEDY_TRIALS = 32, 12
_FAILURES = (UsageError, JobError, OSError)


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    is_partial: bool
    labelled: int
    rejected: int
    """Among the samples that were converted."""

    def __str__(self) -> str:
        plan = self.plan
        parts = [counted(len(np.unique(plan.rows)), "image")]
        parts += [f"{name} {len(at):,}" for name, at in plan.splits.items() if len(plan.splits) > 1][:4]
        parts += [counted(plan.num_classes, "class", "classes")] * bool(plan.num_classes)
        parts += [counted(len(plan.attribute_names), "attribute")] * bool(plan.attribute_names)
        parts += [f"with {first_of([column.name for column in plan.schema], 2)}"] * bool(plan.schema)
        parts += [f"{sum(plan.filtered_by.values()):,} filtered"] * bool(plan.filtered_by)
        parts += ["some rejects"] * bool(self.rejected or plan.missing)
        return "in a part of the input, " * self.is_partial + ", ".join(parts)

    def gains_on(self, other: Outcome, unused: Unused) -> bool:
        """Whether it uses more of a kind that `other` left out. A real table misses a few images, so
        that much may be lost.
        """

        def usable(outcome: Outcome) -> tuple[int, int]:
            return len(outcome.plan.rows) - outcome.plan.missing, outcome.labelled

        left = [
            sum(each.count for each in one.plan.unused if each.kind == unused.kind) for one in (self, other)
        ]
        return (
            (left[0] < left[1] or not left[1])
            and set(self.plan.schema) >= set(other.plan.schema)
            and len(self.plan.splits) >= len(other.plan.splits)
            and self.rejected <= other.rejected
            and all(now >= _LEAST_KEPT * was for now, was in zip(usable(self), usable(other), strict=True))
        )


@contextlib.contextmanager
def trying_choices(options: Options, steps: Sequence[Any] | None) -> Iterator[None]:
    """A question that passes through offers only choices that work, each with all the flags that it needs."""
    try:
        yield
    except UsageError as error:
        problem, waiting = split_question(str(error))
        if not waiting:
            raise
        working, failures, is_update = list[Choice](), list[str](), bool(earlier_manifest(options))
        for _ in range(_MOST_TRIALS):
            if not waiting:
                break
            one = waiting.pop(0)
            try:
                outcome = _outcome(make_job(with_arguments(options, one.flags), steps))
                # A trial starts afresh, so its counts are not those of an update.
                counts = "" if is_update else str(outcome)
                working.append(Choice(one.flags, "; ".join(filter(None, [one.gives, counts]))))
            except _FAILURES as failure:
                cause, more = split_question(str(failure))
                more = [
                    each for each in more if each.flags[0] not in one.flags[::2] or each.flags[0] == "--input"
                ]
                waiting[:0] = (
                    Choice(
                        one.flags + each.flags,
                        "; ".join(filter(None, dict.fromkeys([one.gives, each.gives]))),
                    )
                    for each in more
                )
                failures += [f"Adding {' '.join(one.flags)} does not help: {cause}"] * (cause != problem)
        raise question("\n".join([problem, *([] if working else failures[:1])]), working) from None


def try_remedies(job: Job) -> None:
    """Leaves each line of what is unused with the first of its remedies that `gains_on` the job as it is."""
    if not job.work.is_open():
        return
    trials, baseline = iter(range(_MOST_REMEDY_TRIALS)), list[Outcome]()

    def works(line: Unused, flags: Sequence[str]) -> bool:
        with contextlib.suppress(*_FAILURES):
            if next(trials, None) is not None:
                options = with_arguments(job.options, flags)
                outcome = _outcome(replace(job, options=options, inputs=open_inputs(options)))
                baseline[:] = baseline or [_outcome(job)]
                return outcome.gains_on(baseline[0], line)
        return False

    def tried(line: Unused) -> Unused:
        first = next((each.flags for each in split_remedies(line.remedy) if works(line, each.flags)), None)
        return replace(line, remedy=remedies([first] if first else []))

    save(unused_path(job), list(map(tried, load(unused_path(job)))))


@usage_errors()
def _outcome(job: Job) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        options = replace(job.options, run=replace(job.options.run, update=False))
        job = replace(
            job, options=options, is_trial=True, work=replace(job.work, output=folder, folder=folder)
        )
        job.work.claim()
        parts = list(list_parts(job))
        chosen, scans, left = [parts[at] for at in spaced(len(parts), _PARTS)], [], _ENTRIES
        is_partial = len(chosen) < len(parts)
        for number, part in enumerate(chosen):
            most = max(left - _LEAST_ENTRIES * (len(chosen) - number), _LEAST_ENTRIES)
            scans.append(scan_part(part, job, most))
            left, is_partial = left - scans[-1].entries, is_partial or scans[-1].entries == most
        samples, order = decide(scans, job, is_partial=is_partial)
        plan = write_plan(samples, order, np.ones(len(samples), np.uint32), job)
        drops = [view.drop for view in converted_samples(job, plan, _CONVERTED)]
        reasons = [drop.reason for drop in drops if drop and drop.rejected]
        if reasons and len(reasons) == len(drops):
            raise UsageError(f"Every sample that was tried is a reject: {reasons[0]}.")
        return Outcome(
            plan, is_partial, int(np.count_nonzero(samples["class"][order.rows] >= 0)), len(reasons)
        )
