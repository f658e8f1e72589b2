"""A look at the result: cheap checks for a job that can do as it was told, though that is unlikely to be what
was meant. Each gives a notice with a remedy.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.record import Record
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.history import inherited_views
from beam_pipelines.job.job import Job
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.stages.plan.census import Census
from beam_pipelines.stages.plan.decide import Assignments, Plan
from beam_pipelines.wording import counted, printable

RECORDS = 16
"""How many `look_at_records` needs."""

_SPLIT_FOLDER = re.compile(r"(^|[ _-])(train(ing)?|test(ing)?|val(id|idation)?)($|[ _-])", re.IGNORECASE)
_KIND_FOLDER = re.compile(
    r"(jpeg|png)?_?(images|imgs?)|annotations|labels|masks|trimaps|segmentation\w*|ground_?truth|gt",
    re.IGNORECASE,
)
_FEW_CLASSES = 4
_MOST_STEMS = 200_000
_ENOUGH = 8
"""Fewer samples than this show no pattern."""


def look_at_plan(
    job: Job,
    census: Census,
    plan: Plan,
    given: Assignments,
    id_columns: Mapping[str, np.ndarray],
    keys: Callable[[], Iterable[str]],
) -> Iterator[str]:
    """`id_columns` have a code for each row, or -1. `keys` gives the key of every row."""
    planned = np.zeros(len(census), bool)
    planned[plan.rows] = True
    yield from _idle_flags(job)
    yield from _odd_classes(plan, given.labels[planned])
    yield from _names_alike(list(plan.object_names.classes.values()) if plan.object_names else plan.classes)
    from_folders = (
        any(found.source.labels_are_folders for found in job.inputs) and not job.options.labels.label_file
    )
    if from_folders and 1 < plan.num_classes <= _FEW_CLASSES:
        yield from _shared_stems(plan, itertools.compress(zip(keys(), given.labels, strict=True), planned))
    if from_folders and plan.num_classes == 1 and len(census) >= 2 * _ENOUGH:
        yield "All images are in one folder, which became the only class. If it is none, give --no_labels."
    if job.options.selection.split_by != "class":
        yield from _unshared_classes(plan, given.labels)
    for name, codes in id_columns.items():
        yield from _straddling(job, plan, name, codes)
    yield from _odd_views(job, census, plan)


def look_at_records(records: Sequence[Record], said: Sequence[str] = ()) -> Iterator[str]:
    """A few converted samples, from anywhere in the dataset. Silent if the notices `said` have the cause."""
    has_cause = any(flag in notice for notice in said for flag in ("--pixel_range 0,", "--teacher_mean"))
    if has_cause or len({record.key for record in records}) < _ENOUGH:
        return
    ranges = map(_level_range, records)  # Lazily: the first ordinary image ends the check.
    if all(high <= 16 or low >= 250 for low, high in ranges):
        yield (
            f"The {len(records)} images that were looked at are all nearly black or white. If they have more "
            "than 8 bits, give the values of black and white, as in --pixel_range 0,4095. If they are masks, "
            "give them with --masks."
        )
    elif all(record.embedding is not None for record in records):
        vectors = np.array([np.ravel(record.embedding) for record in records], np.float64)  # type: ignore[arg-type]
        differ = len({record.image for record in records}) >= _ENOUGH
        if differ and np.linalg.norm(vectors.std(axis=0)) <= 0.01 * np.linalg.norm(vectors.mean(axis=0)):
            yield (
                f"The embeddings of the {len(records)} records that were looked at differ by less than 1%. "
                "Check that --teacher_mean and --teacher_scale are those that the model was trained with."
            )


def look_at_embeddings(job: Job, manifest: Manifest) -> Iterator[str]:
    """Where they come from."""
    if job.found_teacher:
        yield from job.found_teacher.notices
    has_uncredited = bool(manifest.embedding and job.only_flags and not manifest.teacher)
    yield from job.input_outputs.notices(has_uncredited=has_uncredited)
    if len(job.inputs) > 1 and has_uncredited:
        yield (
            "Nothing shows that the embeddings of the inputs come from one model. If not, they cannot "
            "be compared: compute them anew with --teacher."
        )


def _idle_flags(job: Job) -> Iterator[str]:
    sources, options = [found.source for found in job.inputs], job.options
    heeded = {"input_format", "pixel_range", *(flag for source in sources for flag in source.heeded_flags)}
    if any(one.format == "boxes" for found in job.inputs for one in found.annotations):
        heeded.add("box_format")
    defaults = vars(SourceOptions())
    for name, value in vars(options.source).items():
        if value != defaults[name] and name not in heeded:
            yield f"--{name} had no effect: no input is in a format that it applies to."
    if options.labels.label_depth and not any(source.labels_are_folders for source in sources):
        yield "--label_depth had no effect: no input takes its labels from folders."


def _odd_classes(plan: Plan, labels: np.ndarray) -> Iterator[str]:
    names, labels = plan.classes, labels[labels >= 0]
    if len(names) < plan.num_classes:
        yield f"Labels reach {plan.num_classes - 1:,} but few are used, so the manifest lists no class names."
    used = len(np.unique(labels)) if plan.num_classes > 0.8 * len(labels) else 0
    if len(labels) >= 2 * _ENOUGH and used > 0.8 * len(labels):
        yield (
            f"There are {used:,} classes for {len(labels):,} samples. If the labels are captions or ids, "
            "keep them with --text_column or --keep_columns, and give --label_column or --no_labels."
        )
    folders = {part for name in names if "/" in name for part in name.split("/")[:-1]}
    if len(names) <= 3:  # `train_images` and `test_images`, but not `train_station` among many.
        folders |= {name for name in names if "/" not in name}
    if len(named := sorted(filter(_SPLIT_FOLDER.search, folders))) > 1:
        yield (
            f"The folders {printable(' and '.join(named[:3]))} became parts of class names. If they are "
            "splits, give each as --input SPLIT=PATH."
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


def _shared_stems(plan: Plan, labelled: Iterable[tuple[str, int]]) -> Iterator[str]:
    """Images beside their masks. Classes that each count their files from 0 or 1 share stems by chance."""
    stems, endings = defaultdict(set), defaultdict(set)
    for key, label in itertools.islice(labelled, _MOST_STEMS):
        if 0 <= label < len(plan.classes):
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
                f"The classes {plan.classes[one]} and {plan.classes[other]} hold files of the same names, "
                f"such as {min(shared)}. If one has the other's masks, give that folder with --masks; "
                "if copies, leave it out with --exclude."
            )
            return


def _unshared_classes(plan: Plan, labels: np.ndarray) -> Iterator[str]:
    (name, first), *others = (
        (name, labels[plan.rows[at.start : at.stop]]) for name, at in plan.splits.items()
    )
    for other, ids in others if (first >= 0).any() else ():
        if (ids >= 0).any() and not np.isin(ids[ids >= 0], first).any():
            yield f"The splits {name} and {other} have no class in common."


def _straddling(job: Job, plan: Plan, name: str, codes: np.ndarray) -> Iterator[str]:
    present = [np.unique(codes[plan.rows[at.start : at.stop]]) for at in plan.splits.values()]
    values, splits = np.unique(np.concatenate(present), return_counts=True)
    if shared := int(np.count_nonzero(splits[values >= 0] > 1)):
        found = f"The column {printable(name)} has {counted(shared, 'value')} in more than one split"
        anew = "pool the samples with --input train=PATH, and give --split or --folds"
        selection = job.options.selection
        if name == job.options.labels.group_column:
            yield f"{found}, as the input itself divides them. To keep each in one, {anew}."
        elif selection.split or selection.folds:
            yield f"{found}. If its samples belong together, add --group_column {printable(name)}."
        else:
            yield f"{found}. If its samples belong together, {anew} with --group_column {printable(name)}."


def _odd_views(job: Job, census: Census, plan: Plan) -> Iterator[str]:
    training = [plan.rows[at.start : at.stop] for name, at in plan.splits.items() if is_training(name)]
    views, is_random = job.options.views.views, any(op.is_random for op in job.recipe.ops)
    if (views > 1 or is_random) and not training:
        yield (
            "Nothing was augmented: random ops and --views apply only to training splits, and there is none. "
            "Give one as --input train=PATH."
        )
    elif views > 1 and not is_random and job.only_flags:
        yield f"The {views} views of each image are identical, because --ops has no random op."
    if training and len(set(inherited := inherited_views(job.inputs))) > 1:
        codes = np.unique(census.splits.codes[np.concatenate(training)])
        if len(counts := {inherited[census.splits.values[code][0]] for code in codes}) > 1:
            yield (
                f"Some training images have {max(counts)} views and others {min(counts)}, so an epoch shows "
                "them unequally often. To even them out, convert the original images together with --views."
            )


def _level_range(record: Record) -> tuple[float, float]:
    """The levels between which nearly all of an image lies."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        if record.format == "raw":
            levels = np.frombuffer(record.image, np.uint8)
        else:
            image = Image.open(io.BytesIO(record.image))
            image.draft("L", (64, 64))
            levels = np.asarray(image.convert("L")).ravel()
        levels = np.sort(levels[:: len(levels) // 4096 | 1])
        return levels[len(levels) // 10], levels[-1]
    return 0, 255
