"""Every decision about the samples, as a pure function of the census, the label files and the options."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.format.manifest import Unused
from beam_pipelines.format.schema import merge_schemas
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.inputs import Input
from beam_pipelines.options import Options
from beam_pipelines.options.shards import BATCH_ORDERS
from beam_pipelines.stages.plan.census import Census, Coded
from beam_pipelines.stages.plan.classes import (
    NO_LABEL,
    Classes,
    assign_classes,
    fix_classes,
    listed_classes,
)
from beam_pipelines.stages.plan.corrections import match_keys, relabel
from beam_pipelines.stages.plan.earlier import Earlier
from beam_pipelines.stages.plan.keys import Keys, Naming
from beam_pipelines.stages.plan.listed import Listed
from beam_pipelines.stages.plan.order import arrange, form_batches, group_leaders, with_views
from beam_pipelines.stages.plan.pool import Pool
from beam_pipelines.stages.plan.selection import drop_duplicates, select, thin_training
from beam_pipelines.stages.plan.splits import Ties, make_splits, source_splits
from beam_pipelines.wording import counted

UNLABELLED = -1


@dataclass(frozen=True)
class Plan:
    """What will be written. A position is a record's number among all splits, before any is dropped."""

    samples: int
    """Those of the census, and the `missing`."""
    missing: int
    """Files that a label file lists and the input lacks. They are rejects, and have no row."""
    rows: np.ndarray
    """For each position, the census row of its sample."""
    units: np.ndarray
    """For each position, a number that it shares with the positions that stand or fall with it."""
    splits: dict[str, range]
    """The positions of each split."""
    order: str
    batch_size: int | None
    num_classes: int
    classes: list[str]
    attribute_names: list[str]
    filtered_by: dict[str, int]
    """Samples that have no position, by the rule that left them out."""
    notices: list[str]
    schema: list[Column]
    unused: list[Unused]
    object_names: ObjectNames | None


@dataclass(frozen=True)
class Assignments:
    """What the plan gives each census row."""

    naming: Naming
    repeats: np.ndarray
    labels: np.ndarray
    splits: Coded
    numbers: dict[str, np.ndarray]
    """`attributes` and `landmarks`, where label files give them."""
    views: np.ndarray
    """Unlike the others, by position."""


@dataclass(frozen=True)
class Changes:
    """What --drop, --relabel and --update bring."""

    drops: list[str]
    labels: dict[str, str]
    earlier: Earlier | None


def decide(
    census: Census, listed: Listed, inputs: Sequence[Input], options: Options, keys: Keys, changes: Changes
) -> tuple[Plan, Assignments]:
    splits = source_splits(census, [found.split for found in inputs], listed.splits)
    classes = _classes(census, listed, splits, inputs, options)
    notices = [notice for found in inputs for notice in found.source.notices] + listed.notices
    notices += classes.notices
    closed = bool(options.labels.class_file)
    if changes.earlier and not closed:
        classes = changes.earlier.with_class_ids(classes)
    if changes.labels:
        classes = relabel(classes, changes.labels, keys.final, notices, closed=closed)
    attribute_names = listed.attribute_names or _own_attribute_names(inputs, notices)
    pool = Pool(keys.ids, group_leaders(census.groups), classes.ids, options.run.seed)
    test_sets = _named_and_unlabelled(splits, classes, inputs)
    for rule, rows in listed.unlisted.items():
        pool.drop(rule, rows & ~test_sets)
    if classes.others is not None:
        pool.drop("--class_file", classes.others)
    if census.contents is not None:
        notices += drop_duplicates(pool, census.contents, splits.codes, keys.of)
    if changes.drops:  # After --dedupe, or a copy would take the place of what is dropped.
        pool.drop("--drop", match_keys("--drop", changes.drops, keys.final, notices) >= 0)
    select(pool, splits.codes, options.selection)
    old_splits = changes.earlier.splits_of(keys.final) if changes.earlier else None
    ties = Ties(listed.groups, listed.object_labels, old_splits)
    splits = make_splits(pool, splits, options.selection, ties)
    thin_training(pool, splits, options.selection.train_fraction)
    if classes.count:
        notices += _label_unlabelled_splits(pool, splits)
    order = options.shards.order or ("source" if all(found.source.ordered for found in inputs) else "shuffle")
    ordered, ranges, start, batch_size = [], {}, 0, None
    for code, name in enumerate(splits.values):
        rows = np.flatnonzero((splits.codes == code) & pool.remaining).astype(np.uint32)
        if not len(rows):
            if not options.selection.split and not options.selection.folds:
                notices.append(f"All samples of the split {name} were filtered.")
            continue
        if order in BATCH_ORDERS and is_training(name):
            batches = form_batches(pool, rows, name, classes.count, options.shards)
            rows, batch_size = batches.ravel(), batches.shape[1]
        else:
            rows = arrange(rows, pool.ids, pool.leaders, order, pool.seed)
        count = options.views.views if is_training(name) else 1
        apart = options.views.view_order == "apart" and order in ("shuffle", "pk")
        ordered.append(with_views(rows, pool.ids[pool.leaders[rows]], count, pool.seed, apart=apart))
        ranges[name] = range(start, start := start + len(ordered[-1][0]))
    rows, views = map(np.concatenate, zip(*ordered, strict=True))
    plan = Plan(
        samples=len(census) + listed.missing,
        missing=listed.missing,
        rows=rows,
        units=pool.leaders[rows],
        splits=ranges,
        order=order,
        batch_size=batch_size,
        num_classes=classes.count,
        classes=classes.names,
        attribute_names=attribute_names,
        filtered_by=pool.filtered_by,
        notices=list(dict.fromkeys(notices)),
        schema=merge_schemas(
            [*(column for found in inputs for column in found.source.schema), *listed.schema]
        ),
        unused=[*(unused for found in inputs for unused in found.source.unused), *listed.unused],
        object_names=_object_names(listed, inputs),
    )
    columns = {"attributes": listed.attributes, "landmarks": listed.landmarks}
    numbers = {name: column for name, column in columns.items() if column is not None}
    return plan, Assignments(keys.naming, keys.repeats, classes.ids, splits, numbers, views)


def _classes(
    census: Census, listed: Listed, splits: Coded, inputs: Sequence[Input], options: Options
) -> Classes:
    if listed.labels is None:
        classes = assign_classes(census.labels, splits, inputs, options.labels)
    else:
        classes = listed_classes(listed.labels)
    return fix_classes(classes, options.labels) if options.labels.class_file else classes


def _own_attribute_names(inputs: Sequence[Input], notices: list[str]) -> list[str]:
    lists = {tuple(found.source.attribute_names) for found in inputs}
    if len(lists) == 1:
        return list(lists.pop())
    notices.append(
        "The inputs name their attributes differently. Records keep their own; the manifest names none."
    )
    return []


def _named_and_unlabelled(splits: Coded, classes: Classes, inputs: Sequence[Input]) -> np.ndarray:
    """A mask of the splits that the user asked for by name, and in which no label is known."""
    named = {found.split for found in inputs} if classes.count else set()
    labelled = set(np.unique(splits.codes[classes.ids != NO_LABEL]).tolist()) if named - {None} else set()
    return splits.where([name in named and code not in labelled for code, name in enumerate(splits.values)])


def _object_names(listed: Listed, inputs: Sequence[Input]) -> ObjectNames | None:
    """Records keep their numbers, so all that name objects must agree."""
    named = [(found.path, found.source.object_names) for found in inputs]
    given = [(owner, names) for owner, names in [*named, ("the annotations", listed.object_names)] if names]
    for (one, first), (other, second) in itertools.combinations(given, 2):
        shared = set(first.classes.values()) & set(second.classes.values())
        for id, name in sorted(second.classes.items()):
            if first.classes.get(id, None if name in shared else name) != name:
                raise UsageError(
                    f"{one} and {other} number their object classes differently: the second has {name!r} as "
                    f"{id}, and the first does not. Convert them apart, or give them the same classes."
                )
        if first.keypoints and second.keypoints and first.keypoints != second.keypoints:
            raise UsageError(f"{one} and {other} name their keypoints differently. Convert them apart.")
    if not given:
        return None
    return ObjectNames(
        {id: name for _, names in given for id, name in names.classes.items()},
        max((names.keypoints for _, names in given), key=len),
        max((names.flips for _, names in given), key=len),
    )


def _label_unlabelled_splits(pool: Pool, splits: Coded) -> list[str]:
    """Gives a label to all of a split that has none, so that one feature spec reads every shard."""
    notices = []
    for code, name in enumerate(splits.values):
        inside = (splits.codes == code) & pool.remaining
        labels = pool.labels[inside]
        count = int(np.count_nonzero((labels < 0) & (labels != NO_LABEL)))
        if inside.any() and np.all(labels == NO_LABEL):
            pool.labels[inside] = UNLABELLED
            notices.append(f"The split {name} has no labels: its records have the label {UNLABELLED}.")
        elif count and np.any(labels >= 0):
            notices.append(
                f"The split {name} has {counted(count, 'sample')} with a negative label, which "
                "is no class. Relabel or remove them if your training needs a class for every sample."
            )
    return notices
