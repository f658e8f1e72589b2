"""Notices about a plan that does as it was told, though that may not be what was meant."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from beam_pipelines.format.splits import is_training
from beam_pipelines.job.history import inherited_views
from beam_pipelines.job.job import Job
from beam_pipelines.meaning.wishes import FLAGS
from beam_pipelines.options.labels import NONE
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.stages.plan.families import roboflow_photos
from beam_pipelines.stages.plan.objects import heeding_box_format
from beam_pipelines.stages.plan.order import Order
from beam_pipelines.stages.plan.samples import Classes, Samples
from beam_pipelines.tables.table import ID
from beam_pipelines.wording import counted, printable
from transforms.annotations import MASK

_KIND_FOLDER = re.compile(
    r"(jpeg|png)?_?(images|imgs?)|annotations|labels|masks|trimaps|segmentation\w*|ground_?truth|gt",
    re.IGNORECASE,
)
_FEW_CLASSES = 4
_MOST_STEMS = 200_000
DEAL_ANEW = "pool the samples with --input train=PATH, and give --split or --folds"
_ENOUGH = 16
"""Fewer samples than this show no pattern."""


def remarks(samples: Samples, order: Order, job: Job) -> Iterator[str]:
    classes, labels, objects = samples.classes, samples["class"], samples.findings.object_names
    yield from _idle_flags(job, any(role.role == "objects" for role in samples.findings.roles))
    yield from _odd_classes(classes, labels[samples.remaining])
    yield from _names_alike(list(objects.classes.values()) if objects else classes.names)
    if any(found.source.labels_are_folders for found in job.inputs) and not job.options.labels.label_file:
        if 1 < classes.count <= _FEW_CLASSES:
            labelled = zip(itertools.chain.from_iterable(samples.key_batches()), labels, strict=True)
            yield from _shared_stems(classes, itertools.compress(labelled, samples.remaining))
        if classes.count == 1 and len(samples) >= _ENOUGH:
            yield "All images are in one folder, which is the only class. If it is none, give --no_labels."
    if job.options.selection.split_by != "class":
        yield from _unshared_classes(order, labels)
    are_unrelated = job.options.labels.group_column == NONE
    for name in (name for name in samples.table.column_names if name.startswith(ID) and not are_unrelated):
        yield from _straddling(job, order, name[len(ID) :], samples[name])
    if name := job.options.labels.group_column:
        yield from _straddling(job, order, name, samples["group"] + 1) if "group" in samples else ()
    if "listed_group" in samples and (shared := _in_several_splits(order, samples["listed_group"])):
        yield (
            f"--group_file has {counted(shared, 'group')} in more than one of the input's own splits, which "
            f"stay as published. To keep each in one, {DEAL_ANEW}."
        )
    for photos in roboflow_photos(samples):
        if shared := _in_several_splits(order, photos):
            yield (
                f"By their Roboflow names, copies of {counted(shared, 'photo')} are in more than one of the "
                f"input's own splits, which stay as published. To keep each in one, {DEAL_ANEW}."
            )
    yield from _odd_views(job, samples, order)


def _idle_flags(job: Job, has_nested_boxes: bool) -> Iterator[str]:
    sources, options = [found.source for found in job.inputs], job.options
    heeded = {
        "input_format",
        "pixel_range",
        "dtype",
        "bands",
        "label_encoding",
        *FLAGS["key"],
        *FLAGS["label"],
    }
    heeded.update(flag for source in sources for flag in source.heeded_flags)
    heeded.update(["stored_labels"] * bool(options.labels.label_file))
    if has_nested_boxes or heeding_box_format(job):
        heeded.add("box_format")
    defaults = vars(SourceOptions())
    for name, value in vars(options.source).items():
        if value != defaults[name] and name not in heeded:
            yield f"--{name} had no effect: no input is in a format that it applies to."
    has_tables = options.labels.label_file or any(one.metadata or one.annotations for one in job.inputs)
    if options.labels.label_delimiter and not (has_tables or "label_delimiter" in heeded):
        yield "--label_delimiter had no effect: the job reads no table."
    stores_masks = any(column.name == MASK for source in sources for column in source.schema)
    if stores_masks and (None, NONE) in options.annotations.masks:
        yield "--masks none had no effect on the masks that an input stores in its own records."
    if options.labels.label_depth and not any(source.labels_are_folders for source in sources):
        yield "--label_depth had no effect: no input takes its labels from folders."


def _odd_classes(classes: Classes, labels: np.ndarray) -> Iterator[str]:
    names, labels = classes.names, labels[labels >= 0]
    if len(names) < classes.count:
        yield f"Labels reach {classes.count - 1:,} but few are used, so the manifest lists no class names."
    used = len(np.unique(labels)) if classes.count > 0.8 * len(labels) else 0
    if len(labels) >= _ENOUGH and used > 0.8 * len(labels):
        yield (
            f"There are {used:,} classes for {len(labels):,} samples. If the labels are captions or ids, "
            "keep them with --text_column or --keep_columns, and give --label_column or --no_labels."
        )
    kinds = (name for name in names if _KIND_FOLDER.fullmatch(posixpath.basename(name)))
    if len(names) <= _FEW_CLASSES and (name := next(kinds, None)):
        yield (
            f"A class is named {printable(name)}, as a folder of files would be. If it is no class, give the "
            "folder of the images as --input, with --label_file, --annotations, --masks or --no_labels."
        )


def _names_alike(names: Sequence[str]) -> Iterator[str]:
    """Words only: single letters may well be classes in both cases."""
    seen: dict[str, str] = {}
    for name in names if len(names) <= _MOST_STEMS else ():
        if len(name) > 2 and (first := seen.setdefault(name.casefold(), name)) != name:
            yield printable(
                f"The classes {first} and {name} differ only in case. If they are one, rename one."
            )
            return


def _shared_stems(classes: Classes, labelled: Iterable[tuple[str, int]]) -> Iterator[str]:
    """Images beside their masks. Classes that each count their files from 0 or 1 share stems by chance."""
    stems, endings = defaultdict(set), defaultdict(set)
    for key, label in itertools.islice(labelled, _MOST_STEMS):
        if 0 <= label < len(classes.names):
            stem, ending = posixpath.splitext(posixpath.basename(key))
            stems[label].add(stem)
            endings[label].add(ending)
    for one, other in itertools.combinations(sorted(stems), 2):
        shared = stems[one] & stems[other]
        numbers = [int(found[1]) for stem in shared if (found := re.fullmatch(r"\D*(\d{1,9})\D*", stem))]
        counts = len(numbers) == len(shared) and max(numbers, default=0) <= 2 * len(shared)
        if len(shared) < max(3, 0.9 * max(len(stems[one]), len(stems[other]))):
            continue
        if not counts or endings[one].isdisjoint(endings[other]):
            yield printable(
                f"The classes {classes.names[one]} and {classes.names[other]} hold files of the same names, "
                f"such as {min(shared)}. If one has the other's masks, give that folder with --masks; "
                "if copies, leave it out with --exclude."
            )
            return


def _unshared_classes(order: Order, labels: np.ndarray) -> Iterator[str]:
    (name, first), *others = (
        (name, labels[order.rows[at.start : at.stop]]) for name, at in order.splits.items()
    )
    for other, ids in others if (first >= 0).any() else ():
        if (ids >= 0).any() and not np.isin(ids[ids >= 0], first).any():
            yield f"The splits {name} and {other} have no class in common."


def _in_several_splits(order: Order, codes: np.ndarray) -> int:
    present = [np.unique(codes[order.rows[at.start : at.stop]]) for at in order.splits.values()]
    values, splits = np.unique(np.concatenate(present), return_counts=True)
    return int(np.count_nonzero(splits[values > 0] > 1))


def _straddling(job: Job, order: Order, name: str, codes: np.ndarray) -> Iterator[str]:
    if shared := _in_several_splits(order, codes):
        found = f"The column {printable(name)} has {counted(shared, 'value')} in more than one split"
        if name == job.options.labels.group_column:
            yield f"{found}, as the input itself divides them. To keep each in one, {DEAL_ANEW}."
        elif job.options.selection.deals:
            yield f"{found}. If its samples belong together, add --group_column {printable(name)}."
        else:
            yield f"{found}. If they belong together, {DEAL_ANEW} with --group_column {printable(name)}."


def _odd_views(job: Job, samples: Samples, order: Order) -> Iterator[str]:
    training = [order.rows[at.start : at.stop] for name, at in order.splits.items() if is_training(name)]
    views, is_random = job.options.views.views, any(op.is_random for op in job.recipe.ops)
    if (views > 1 or is_random) and not training:
        yield (
            "Nothing was augmented: random ops and --views apply only to training splits, and there is none. "
            "Give one as --input train=PATH."
        )
    elif views > 1 and not is_random and job.only_flags:
        yield f"The {views} views of each image are identical, because --ops has no random op."
    if training and len(set(inherited := inherited_views(job.inputs))) > 1:
        inputs = np.unique(samples["input"][np.concatenate(training)])
        if len(counts := {inherited[input] for input in inputs}) > 1:
            yield (
                f"Some training images have {max(counts)} views and others {min(counts)}, so an epoch shows "
                "them unequally often. To even them out, convert the original images together with --views."
            )
