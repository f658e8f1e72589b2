"""The rules that leave samples out: as exact copies, or by count."""

from __future__ import annotations

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.shuffling import first_equal, mix, rank_in_groups
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.job import Job
from beam_pipelines.meaning.classes import NO_LABEL
from beam_pipelines.stages.pages import UNREAD
from beam_pipelines.stages.plan.quotas import apportion, stratified
from beam_pipelines.stages.plan.samples import Samples, draw

_EXAMPLES = 3
WITHOUT_TRAINING = "Filter less, or give only the other splits as --input SPLIT=PATH."


def drop_duplicates(samples: Samples, job: Job) -> Samples:
    """Groups are left alone: verification pairs repeat images on purpose, and views differ."""
    if not job.options.selection.dedupe:
        return samples
    contents, classes, splits, notices = (
        samples["content"],
        samples["class"],
        samples["split"],
        samples.findings.notices,
    )
    alone = np.bincount(samples["leader"])[samples["leader"]] == 1
    rows = np.flatnonzero(samples.remaining & alone & (contents != UNREAD))
    # A row that lacks the label which others of its split have will be a reject, so it is the last choice.
    has_label = classes != NO_LABEL
    rows = rows[np.argsort(~has_label[rows] & np.isin(splits[rows], splits[has_label]), kind="stable")]
    originals = rows[first_equal(contents[rows])]
    copies, originals = rows[rows != originals], originals[rows != originals]
    if grouped := np.count_nonzero(samples.remaining & ~alone):
        notices.append(
            f"--dedupe did not look at {grouped:,} samples that are views of an image or halves of a pair. "
            "For views, give --dedupe with --views when you convert the original images."
        )
    for what, differ in (
        ("label", has_label[copies] & has_label[originals] & (classes[copies] != classes[originals])),
        ("split", splits[copies] != splits[originals]),
    ):
        if differ.any():
            pairs = zip(copies[differ][:_EXAMPLES], originals[differ][:_EXAMPLES], strict=True)
            examples = ", ".join(f"{samples.key(copy)} (kept: {samples.key(kept)})" for copy, kept in pairs)
            notices.append(
                f"Duplicates with another {what} than the kept copy: {differ.sum():,}, such as {examples}."
            )
    return samples.without("--dedupe", copies)


def keep_first(samples: Samples, job: Job) -> Samples:
    if not (count := job.options.selection.first):
        return samples
    rows = np.flatnonzero(samples.remaining)
    return samples.without("--first", rows[rank_in_groups(samples["split"][rows]) >= count])


def drop_small_classes(samples: Samples, job: Job) -> Samples:
    if not (least := job.options.selection.min_per_class):
        return samples
    samples.require_classes("--min_per_class")
    strata = samples.strata(rows := samples.leaders())
    is_small = (np.bincount(strata)[strata] < least) & (samples["class"][rows] != NO_LABEL)
    return samples.without("--min_per_class", rows[is_small])


def keep_class_fraction(samples: Samples, job: Job) -> Samples:
    if not (share := job.options.selection.class_fraction):
        return samples
    samples.require_classes("--class_fraction")
    labels = samples["class"][rows := samples.leaders()]
    classes = np.unique(labels[labels >= 0])
    classes = classes[np.argsort(draw(mix(classes), samples.seed, "--class_fraction"))]
    return samples.without(
        "--class_fraction", rows[np.isin(labels, classes[_part_of(len(classes), share) :])]
    )


def limit_classes(samples: Samples, job: Job) -> Samples:
    if not (most := job.options.selection.max_per_class):
        return samples
    samples.require_classes("--max_per_class")
    rows = samples.shuffled("max_per_class")
    rows = rows[samples["class"][rows] != NO_LABEL]
    ranks = rank_in_groups(samples.strata(rows).astype(np.int64) << 16 | samples["split"][rows])
    return samples.without("--max_per_class", rows[ranks >= most])


def keep_fraction(samples: Samples, job: Job) -> Samples:
    if not (share := job.options.selection.fraction):
        return samples
    return _draw_some(samples, "--fraction", rows := samples.leaders(), _part_of(len(rows), share))


def limit(samples: Samples, job: Job) -> Samples:
    if not (most := job.options.selection.limit) or most >= np.count_nonzero(samples.remaining):
        return samples
    return _draw_some(
        samples, "--limit", samples.leaders(), most // int(np.bincount(samples["leader"]).max())
    )


def keep_fetched(samples: Samples, job: Job) -> Samples:
    """A row that would take the place of a copy has no hash, so nothing shows that it is not one too."""
    if "chosen" not in samples:
        return samples
    return samples.without("not being among the rows that were fetched", samples["chosen"] == 0)


def require_training(samples: Samples, job: Job) -> Samples:
    """A rule that names samples may ask for all of training to go. One that counts or compares does not."""
    splits, filtered_by = samples.coded("split"), samples.findings.filtered_by
    trains = splits.where(list(map(is_training, splits.values)))
    rules = [rule for rule in filtered_by if rule.startswith("--") and rule not in ("--drop", "--where")]
    if rules and trains.any() and not trains[samples.remaining].any():
        causes = "; ".join(f"{filtered_by[rule]:,} filtered by {rule}" for rule in rules)
        raise UsageError(f"No training sample is left: {causes}. {WITHOUT_TRAINING}")
    return samples


def thin_training(samples: Samples, job: Job) -> Samples:
    if not (share := job.options.selection.train_fraction):
        return samples
    rows, splits = samples.leaders(), samples.coded("split")
    if not len(rows := rows[splits.where(list(map(is_training, splits.values)))[rows]]):
        raise UsageError("--train_fraction needs a training split. Give one as --input train=PATH.")
    return _draw_some(samples, "--train_fraction", rows, _part_of(len(rows), share))


def _part_of(total: int, share: float) -> int:
    return max(1, int(total * share + 0.5))


def _draw_some(samples: Samples, rule: str, rows: np.ndarray, count: int) -> Samples:
    """Keeps `count` of `rows`, shared among the splits and then among the classes of each."""
    rows = samples.shuffled(rule, rows)
    present, sizes = np.unique(codes := samples["split"][rows], return_counts=True)
    for code, share in zip(present, apportion(min(count, len(rows)), sizes.tolist()), strict=True):
        inside = rows[codes == code]
        samples = samples.without(rule, inside[~stratified(samples.strata(inside), share)])
    return samples
