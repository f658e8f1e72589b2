"""What became of every position, gathered from the runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beam_pipelines.errors import JobError
from beam_pipelines.format.column import Column
from beam_pipelines.stages.gather import SLOT, locate
from beam_pipelines.stages.plan.tasks import final_keys
from beam_pipelines.stages.planning import Plan
from beam_pipelines.stages.runs import MADE, Extras, as_blocks, list_runs, read_tables, run_paths
from beam_pipelines.work.folder import Work
from transforms.sample import Drop

MISSING = -2


@dataclass(frozen=True)
class Outcomes:
    """A slot and a drop number for each position."""

    runs: list[str]
    slots: np.ndarray
    numbers: np.ndarray
    made: np.ndarray
    drops: list[Drop] = field(default_factory=list)
    extras: set[Extras] = field(default_factory=set)
    columns: set[Column] = field(default_factory=set)
    repairs: dict[int, list[str]] = field(default_factory=dict)
    keys: np.ndarray | None = None
    """The hash of each key, where it may differ from the plan's."""
    names: dict[int, str] = field(default_factory=dict)
    """The keys of dropped pieces."""
    members: np.ndarray | None = None
    """Where samples have multiplied, a number that the views of one share. It ascends with the rows."""
    is_cut: np.ndarray | None = None
    """With `members`, a mask of the pieces of samples that became several."""
    views: int = 1
    """How many views those pieces have."""

    @classmethod
    def blank(cls, count: int, runs: list[str]) -> Outcomes:
        return cls(runs, np.zeros(count, SLOT), np.full(count, MISSING, np.int32), np.zeros(count, MADE))

    def take(self, order: np.ndarray) -> Outcomes:
        """With the outcome `order[i]` at the position i."""
        places = np.full(len(self.slots), -1)
        places[order] = np.arange(len(order))
        changes: dict[str, Any] = {}
        for name in ("slots", "numbers", "made", "keys", "members", "is_cut"):
            changes[name] = None if (values := getattr(self, name)) is None else values[order]
        for name in ("repairs", "names"):
            changes[name] = {int(places[at]): v for at, v in getattr(self, name).items() if places[at] >= 0}
        return dataclasses.replace(self, **changes)

    def keys_at(self, positions: np.ndarray, plan: Plan) -> Iterator[str]:
        """Of dropped positions, whose rows ascend."""
        return map(self.names.get, positions.tolist(), final_keys(plan.tasks, plan.rows[positions]))


def collect(work: Work, plan: Plan) -> Outcomes:
    """Where a retry left two final outcomes for a position, either will do."""
    runs, drops = list_runs(work), dict[Drop, int]()
    found = Outcomes.blank(len(plan.rows), run_paths(work, runs))
    for number, table in enumerate(read_tables(work, runs)):
        positions = table.rows["position"]
        found.extras.update(table.extras)
        found.columns.update(table.columns)
        found.repairs.update(table.repairs)
        wins = table.final() | (found.numbers[positions] == MISSING)
        at = positions[wins]
        for whole, own in zip(
            (found.slots, found.numbers, found.made),
            (*locate(table, number, drops), table.rows["made"]),
            strict=True,
        ):
            as_blocks(whole)[at] = as_blocks(own)[wins]
    require_all(plan, np.flatnonzero(found.numbers == MISSING))
    return dataclasses.replace(found, drops=list(drops))


def require_all(plan: Plan, absent: np.ndarray) -> None:
    """Raises JobError if any positions are `absent`."""
    if len(missing := np.unique(plan.rows[absent])):
        raise JobError(
            f"{len(missing):,} samples, such as {next(final_keys(plan.tasks, missing[:1]))!r}, were read "
            "but never reached the writer. Run the job again to convert them."
        )
