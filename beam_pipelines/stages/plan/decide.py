"""Every decision about the samples, as a pure function of the census and the options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beam_pipelines.inputs import Input
from beam_pipelines.options import Options
from beam_pipelines.stages.plan.census import Census, Coded
from beam_pipelines.stages.plan.classes import NO_LABEL, assign_classes
from beam_pipelines.stages.plan.keys import Naming, name_samples
from beam_pipelines.stages.plan.order import arrange, group_leaders, with_views
from beam_pipelines.stages.plan.splits import is_training, source_splits

UNLABELLED = -1


@dataclass(frozen=True)
class Plan:
    """What will be written. A position is a record's number among all splits, before any is dropped."""

    samples: int
    rows: np.ndarray
    """For each position, the census row of its sample."""
    units: np.ndarray
    """For each position, a number that it shares with the positions that stand or fall with it."""
    splits: dict[str, range]
    """The positions of each split."""
    num_classes: int
    classes: list[str]
    filtered_by: dict[str, int]
    """Samples that have no position, by the rule that left them out."""
    notices: list[str]


@dataclass(frozen=True)
class Assignments:
    """What the plan gives each census row."""

    naming: Naming
    repeats: np.ndarray
    labels: np.ndarray
    splits: Coded
    views: np.ndarray
    """Unlike the others, by position."""


def decide(census: Census, inputs: Sequence[Input], options: Options) -> tuple[Plan, Assignments]:
    naming, ids, repeats = name_samples(census, [(found.path, found.split) for found in inputs])
    splits = source_splits(census, [found.split for found in inputs])
    classes = assign_classes(census.labels, splits, inputs, options.labels)
    notices = [notice for found in inputs for notice in found.source.notices]
    if classes.count:
        notices += _label_unlabelled_splits(classes.ids, splits)
    leaders = group_leaders(census.groups)
    order = options.shards.order or ("source" if all(found.source.ordered for found in inputs) else "shuffle")
    apart = options.views.view_order == "apart" and order == "shuffle"
    seed, ordered, ranges, start = options.run.seed, [], {}, 0
    for code, name in enumerate(splits.values):
        rows = np.flatnonzero(splits.codes == code).astype(np.uint32)
        rows = arrange(rows, ids, leaders, order, seed)
        count = options.views.views if is_training(name) else 1
        ordered.append(with_views(rows, ids[leaders[rows]], count, seed, apart=apart))
        ranges[name] = range(start, start := start + len(rows) * count)
    rows, views = map(np.concatenate, zip(*ordered, strict=True))
    plan = Plan(len(census), rows, leaders[rows], ranges, classes.count, classes.names, {}, notices)
    return plan, Assignments(naming, repeats, classes.ids, splits, views)


def _label_unlabelled_splits(labels: np.ndarray, splits: Coded) -> list[str]:
    """Gives a label to all of a split that has none, so that one feature spec reads every shard."""
    notices = []
    for code, name in enumerate(splits.values):
        inside = splits.codes == code
        if np.all(labels[inside] == NO_LABEL):
            labels[inside] = UNLABELLED
            notices.append(f"The split {name} has no labels: its records have the label {UNLABELLED}.")
    return notices
