"""The final order of records, and the plan that the later stages go by."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.batching import partial_fc_batches, pk_batches
from beam_pipelines.format.shuffling import stable_order
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.job import Job
from beam_pipelines.options.shards import BATCH_ORDERS, ShardOptions
from beam_pipelines.stages.plan.samples import Samples, draw


@dataclass(frozen=True)
class Order:
    """A position is a record's number among all splits, before any is dropped."""

    name: str
    rows: np.ndarray
    """For each position, the row of its sample."""
    views: np.ndarray
    splits: dict[str, range]
    """The positions of each split."""
    batch_size: int | None


def arrange(samples: Samples, job: Job) -> tuple[Samples, Order]:
    """Samples that fill no batch are filtered, and each batch becomes a group."""
    options, ordered, ranges, start, batch_size = job.options, [], {}, 0, None
    order = options.shards.order or (
        "source" if all(found.source.ordered for found in job.inputs) else "shuffle"
    )
    for code, name in enumerate(samples.values["split"]):
        rows = np.flatnonzero((samples["split"] == code) & samples.remaining).astype(np.uint32)
        if not len(rows):
            if not options.selection.split and not options.selection.folds:
                samples.findings.notices.append(f"All samples of the split {name} were filtered.")
            continue
        if order in BATCH_ORDERS and is_training(name) and not samples.findings.is_partial:
            samples, batches = _form_batches(samples, rows, name, options.shards)
            rows, batch_size = batches.ravel(), batches.shape[1]
        elif order != "source":
            rows = rows[stable_order(draw(samples["id"][samples["leader"][rows]], samples.seed, "order"))]
        count = options.views.views if is_training(name) else 1
        apart = options.views.view_order == "apart" and order in ("shuffle", "pk")
        ordered.append(_with_views(samples, rows, count, apart=apart))
        ranges[name] = range(start, start := start + len(ordered[-1][0]))
    rows, views = map(np.concatenate, zip(*ordered, strict=True))
    return samples, Order(order, rows, views, ranges, batch_size)


def _form_batches(
    samples: Samples, rows: np.ndarray, split: str, options: ShardOptions
) -> tuple[Samples, np.ndarray]:
    """Also the `rows` of one split that fill batches, with a batch to a line."""
    rule, leaders = f"--order {options.order}", samples["leader"].copy()
    samples.require_classes(rule)
    if np.any(leaders[rows] != rows):
        raise UsageError(f"{rule} would separate samples that belong together, such as the two of a pair.")
    rows = samples.shuffled("order", rows)
    first, second = options.batch_shape()
    if options.order == "pk":
        batches = pk_batches(samples["class"][rows], first, second, samples.seed)
        wanted = f"{first} classes with {second} samples each"
    else:
        batches = partial_fc_batches(
            samples["class"][rows], samples.classes.count, first, second, samples.seed
        )
        wanted = f"{second} samples in one range of classes"
    if not len(batches):
        raise UsageError(f"{rule}: the split {split} does not have {wanted}. Ask for smaller batches.")
    leaders[rows[batches]] = rows[batches[:, :1]]
    return samples.without(rule, np.delete(rows, batches.ravel())).with_columns({"leader": leaders}), rows[
        batches
    ]


def _with_views(
    samples: Samples, rows: np.ndarray, count: int, *, apart: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the view at each position. A group stays together in each view."""
    if count == 1:
        return rows, np.zeros(len(rows), np.uint16)
    ids, views = (
        samples["id"][samples["leader"][rows]],
        np.repeat(np.arange(count, dtype=np.uint16), len(rows)),
    )
    if apart:
        rank = np.concatenate([draw(ids, samples.seed, f"view {view}") for view in range(count)])
    else:
        rank = np.tile(np.cumsum(np.concatenate([[False], ids[1:] != ids[:-1]])), count)
    order = np.argsort(rank, kind="stable")
    return np.tile(rows, count)[order], views[order]
