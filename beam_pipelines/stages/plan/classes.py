"""Class ids: names are ranked over all inputs and splits, and integers keep their values."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.job.inputs import Input
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.stages.plan.census import Coded
from beam_pipelines.stages.plan.folder_labels import (
    Label,
    refuse_splits_as_classes,
    stray_classes,
    tidy_folders,
    without_wrapper,
)
from beam_pipelines.tables.table import read_class_names
from beam_pipelines.wording import suggestion

NO_LABEL = np.iinfo(np.int64).min

# Where more ids than this go unused, labels are identifiers, and listing a name for each would be absurd.
_MOST_UNUSED_IDS = 100_000
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Classes:
    ids: np.ndarray
    """The class of each row, or NO_LABEL."""
    count: int
    names: list[str]
    named: bool = False
    """Whether the names are more than the ids spelled out."""
    others: np.ndarray | None = None
    """A mask of the rows whose class --class_file does not list."""
    notices: Sequence[str] = ()


def assign_classes(labels: Coded, splits: Coded, inputs: Sequence[Input], options: LabelOptions) -> Classes:
    if options.no_labels:
        return Classes(np.full(len(labels.codes), NO_LABEL), 0, [])
    values = tidy_folders(labels, splits, inputs, options.label_depth)
    notices: list[str] = []
    if not options.label_depth and not _lists_any(options, values):
        values, notices = without_wrapper(values, labels, splits, inputs, ranked)
        refuse_splits_as_classes(values, inputs)
        notices += stray_classes(values, labels, inputs)
    listed = {tuple(found.source.class_names or ()) for found in inputs}
    names = list(listed.pop()) if len(listed) == 1 and options.overlapping_labels != "offset" else []
    if not names:  # The inputs do not agree on ids, so those that can name their classes do.
        values = [(input, _name_of(label, inputs[input])) for input, label in values]
    has_names, has_integers = (any(isinstance(label, kind) for _, label in values) for kind in (str, int))
    if options.overlapping_labels == "offset":
        ids, names = _offset(values)
    elif has_names:
        if has_integers and options.overlapping_labels is None:
            raise UsageError(f"Some inputs have class names and others bare integer labels. {_REMEDY}")
        ids, names = _rank(values)
    else:
        ids = [NO_LABEL if label is None else int(label) for _, label in values]
        if options.overlapping_labels is None and not names and len(inputs) > 1:
            _refuse_overlap(Coded(labels.codes, values), splits, inputs)
    return replace(_classes(labels.codes, ids, names), notices=notices)


def listed_classes(labels: Coded) -> Classes:
    """Of labels that a file or a pattern gives, which mean the same in every input."""
    are_signs = set(labels.values) - {None} == {-1, 1}  # As in CelebA. To readers, -1 would mean no label.
    if are_signs or any(isinstance(label, str) for label in labels.values):
        return _classes(labels.codes, *_rank([(0, label) for label in labels.values]))
    return _classes(labels.codes, [NO_LABEL if label is None else label for label in labels.values], [])


def fix_classes(classes: Classes, options: LabelOptions) -> Classes:
    """Numbers the classes as --class_file does. Bare integers are its ids, unless it lists numbers."""
    assert options.class_file
    names = read_class_names(options.class_file, options.label_encoding)
    labelled = classes.ids >= 0
    used = np.unique(classes.ids[labelled])
    if not len(used):
        raise UsageError("--class_file needs classes, and the samples have no labels.")
    found = [
        classes.names[old] if classes.named and old < len(classes.names) else str(old)
        for old in used.tolist()
    ]
    if classes.named or all(map(_NUMBER.fullmatch, names)):
        places = {name: place for place, name in enumerate(names)}
        new = np.array([places.get(unicodedata.normalize("NFC", name), NO_LABEL) for name in found], np.int64)
    else:
        new = np.where(used < len(names), used, NO_LABEL)
    if np.all(new == NO_LABEL):
        hint = suggestion(found[0], names[:10_000])
        raise UsageError(
            f"{options.class_file} lists none of the input's classes, such as {found[0]!r}.{hint}"
        )
    ids = classes.ids.copy()
    ids[labelled] = new[np.searchsorted(used, ids[labelled])]
    return Classes(
        ids, len(names), names, named=True, others=labelled & (ids == NO_LABEL), notices=classes.notices
    )


def ranked(names: Iterable[str]) -> list[str]:
    """Numerically if all are numbers, else by code point."""
    ordered = sorted(set(names))
    return sorted(ordered, key=Decimal) if all(map(_NUMBER.fullmatch, ordered)) else ordered


_REMEDY = (
    "Give --overlapping_labels merge if equal labels mean the same class, or offset if each input has "
    "classes of its own."
)


def _classes(codes: np.ndarray, ids: list[int], names: list[str]) -> Classes:
    count, named = max(len(names), max(ids) + 1, 0), bool(names)
    if count <= max(len(names), 2 * len(ids) + _MOST_UNUSED_IDS):
        names += map(str, range(len(names), count))
    return Classes(np.array(ids, np.int64)[codes], count, names, named)


def _lists_any(options: LabelOptions, values: list[Label]) -> bool:
    """Whether --class_file spells the classes as they are."""
    listed = read_class_names(options.class_file, options.label_encoding) if options.class_file else []
    return not set(listed).isdisjoint(label for _, label in values)


def _name_of(label: int | str | None, found: Input) -> int | str | None:
    names = found.source.class_names
    if not names or not isinstance(label, int):
        return label
    return names[label] if 0 <= label < len(names) else None if label < 0 else str(label)


def _rank(values: list[Label]) -> tuple[list[int], list[str]]:
    names = ranked(str(label) for _, label in values if label is not None)
    rank = {name: number for number, name in enumerate(names)}
    return [NO_LABEL if label is None else rank[str(label)] for _, label in values], names


def _offset(values: list[Label]) -> tuple[list[int], list[str]]:
    """Each input's integers follow those of the input before, and all names follow them."""
    counts: dict[int, int] = defaultdict(int)
    for input, label in values:
        if isinstance(label, int):
            counts[input] = max(counts[input], label + 1)
    starts = dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))
    total = sum(counts.values())
    ranks, names = _rank([(input, label if isinstance(label, str) else None) for input, label in values])
    ids = []
    for (input, label), rank in zip(values, ranks, strict=True):
        if isinstance(label, int):
            ids.append(label if label < 0 else starts[input] + label)
        else:
            ids.append(rank if label is None else total + rank)
    return ids, [*map(str, range(total)), *names] if names else []


def _refuse_overlap(labels: Coded, splits: Coded, inputs: Sequence[Input]) -> None:
    for code in range(len(splits.values)):
        owners: dict[int, int] = {}
        for used in np.unique(labels.codes[splits.codes == code]).tolist():
            input, label = labels.values[used]
            if label is not None and label >= 0 and owners.setdefault(label, input) != input:
                both = f"{inputs[owners[label]].path} and {inputs[input].path}"
                raise UsageError(f"{both} both use the label {label}. {_REMEDY}")
