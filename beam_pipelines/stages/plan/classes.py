"""The ids of labels. Names are ranked over all inputs, and integers keep their values."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from beam_pipelines.errors import UsageError
from beam_pipelines.format.classes import with_names
from beam_pipelines.job.job import Job
from beam_pipelines.meaning.classes import NO_LABEL, NUMBER, as_name, counts_from_one, ranked
from beam_pipelines.questions import choice, question
from beam_pipelines.stages.plan.samples import Classes, Coded, Samples
from beam_pipelines.tables.class_map import read_class_map
from beam_pipelines.tables.opening import read_class_names
from beam_pipelines.tables.table import LABEL
from beam_pipelines.wording import suggestion

Label = tuple[int, int | str | None]
"""The number of an input, and a label as that input has it."""

# Where more ids than this go unused, labels are identifiers, and listing a name for each would be absurd.
_MOST_UNUSED_IDS = 100_000
OVERLAPS = (
    choice("--overlapping_labels", "merge", gives="equal labels are one class"),
    choice("--overlapping_labels", "offset", gives="each input has classes of its own"),
)


def take_class_map(samples: Samples, job: Job) -> Samples:
    samples.findings.class_map = read_class_map(job.options)
    return samples


def require_mapped_classes(samples: Samples, job: Job) -> Samples:
    """A map that fitted the dataset still serves its update, even if one of its classes has gone."""
    earlier, flag = samples.findings.earlier, "--class_map"
    is_unchanged = earlier and earlier.manifest.job.flags.get(flag) == job.work.identity.flags.get(flag)
    if not is_unchanged and not job.is_trial:  # A trial may not have seen every class.
        samples.findings.class_map.require_matches()
    return samples


def number_labels(samples: Samples, job: Job) -> Samples:
    if job.options.labels.no_labels:
        ids, names = [NO_LABEL], list[str]()
        codes = np.zeros(len(samples), np.uint8)
    elif LABEL in samples:  # Labels from a file or a pattern mean the same in every input.
        codes, values = samples[LABEL], [(0, label) for label in samples.values[LABEL]]
        are_signs = {label for _, label in values} - {None} == {-1, 1}  # To readers, -1 would mean no label.
        ids, names = _rank(values) if are_signs or _any(values, str) else (_integers(values), [])
    else:
        codes, (ids, names) = samples["own_label"], _number_own_labels(samples, job)
    samples = samples.with_columns({"class": np.array(ids, np.int64)[codes], "own_label": None, LABEL: None})
    return replace(samples, classes=numbered_classes(ids, names))


def numbered_classes(ids: list[int], names: list[str]) -> Classes:
    """Those that have no name are called by their ids, unless most ids are not used."""
    count = max(len(names), max(ids) + 1, 0)
    is_dense = count <= max(len(names), 2 * len(ids) + _MOST_UNUSED_IDS)
    return Classes(count, [*names, *map(str, range(len(names), count) if is_dense else ())], bool(names))


def _number_own_labels(samples: Samples, job: Job) -> tuple[list[int], list[str]]:
    values, overlap = samples.values["own_label"], job.options.labels.overlapping_labels
    lists = [
        samples.findings.class_names.get(at, one.source.class_names) or ()
        for at, one in enumerate(job.inputs)
    ]
    for input, listed in enumerate(lists):
        if listed and counts_from_one([n for at, n in values if at == input and isinstance(n, int)], listed):
            values = [(at, n - 1 if at == input and isinstance(n, int) and n > 0 else n) for at, n in values]
            samples.findings.notices.append(_from_one(len(listed)))
    names = list(lists[0]) if len(set(map(tuple, lists))) == 1 and overlap != "offset" else []
    if not names:  # The inputs do not agree on ids, so those that can name their classes do.
        values = [(input, _name_of(label, lists[input])) for input, label in values]
    if overlap == "offset":
        return _offset(values)
    if _any(values, str):
        if overlap is None and _any(values, int) and len(job.inputs) > 1:
            raise question("Some inputs have class names and others bare integer labels.", OVERLAPS)
        return _rank(values)
    if overlap is None and not names and len(job.inputs) > 1:
        _refuse_overlap(Coded(samples["own_label"], values), samples.coded("split"), job)
    return _integers(values), names


def apply_class_files(samples: Samples, job: Job) -> Samples:
    """--class_file may list the classes under their old names, or under those that --class_map gives."""
    if not (path := job.options.labels.class_file):
        return _mapped(samples)
    names, new_names = (
        read_class_names(path, job.options.source.label_encoding),
        samples.findings.class_map.new_names,
    )
    lists_old_names = not (new_names.keys() - new_names.values()).isdisjoint(names)
    if lists_old_names or not (samples.classes.named or any(map(NUMBER.fullmatch, new_names))):
        return _mapped(_listed(samples, path, names))
    return _listed(_mapped(samples), path, names)


def _mapped(samples: Samples) -> Samples:
    classes, ids, class_map = samples.classes, samples["class"], samples.findings.class_map
    if not class_map or not classes.count:
        return samples
    used = np.unique(ids[ids >= 0]).tolist()
    old = {id: str(id) for id in used} | dict(enumerate(classes.names))
    names, moves = class_map.applied(old, first=0)
    if names == old:
        return samples
    new = np.array([moves.get(id, NO_LABEL) for id in used] or [NO_LABEL], np.int64)
    count, named = max(names, default=-1) + 1, any(name != str(id) for id, name in names.items())
    listed = [names.get(id, str(id)) for id in range(count * (count <= len(names) + _MOST_UNUSED_IDS))]
    return replace(_renumbered(samples, used, new, "--class_map"), classes=Classes(count, listed, named))


def _renumbered(samples: Samples, used: ArrayLike, new: np.ndarray, flag: str) -> Samples:
    """Each of the sorted ids in `used` becomes that in `new`. The column `flag` marks dropped classes."""
    ids = samples["class"]
    changed = np.where(ids >= 0, new.take(np.searchsorted(used, ids), mode="clip"), ids)
    return samples.with_columns({"class": changed, flag: ((ids >= 0) & (changed < 0)).astype(np.uint8)})


def _listed(samples: Samples, path: str, names: list[str]) -> Samples:
    """Numbers the classes as --class_file does. Bare integers are its ids, unless it lists numbers."""
    classes, ids = samples.classes, samples["class"]
    if not len(used := np.unique(ids[ids >= 0])):
        raise UsageError("--class_file needs classes, and the samples have no labels.")
    found = [classes.names[old] if classes.named and old < len(classes.names) else str(old) for old in used]
    if classes.named or all(map(NUMBER.fullmatch, names)):
        places = {name: place for place, name in enumerate(names)}
        new = np.array([places.get(as_name(name), NO_LABEL) for name in found], np.int64)
    elif counts_from_one(used.tolist(), names):
        new = used - 1
        samples.findings.notices.append(_from_one(len(names)))
    else:
        new = np.where(used < len(names), used, NO_LABEL)
    if np.all(new == NO_LABEL):
        hint = suggestion(found[0], names[:10_000])
        raise UsageError(f"{path} lists none of the input's classes, such as {found[0]!r}.{hint}")
    samples = _renumbered(samples, used, new, "--class_file")
    return replace(samples, classes=Classes(len(names), names, named=True))


def drop_unlisted_classes(samples: Samples, job: Job) -> Samples:
    """This follows --relabel, which may give a sample a class that is kept."""
    for flag in (flag for flag in ("--class_map", "--class_file") if flag in samples):
        samples = samples.without(flag, (samples[flag] > 0) & (samples["class"] == NO_LABEL))
    return samples


def keep_earlier_ids(samples: Samples, job: Job) -> Samples:
    """In an update, classes keep their ids, even those that are empty now. New names come last."""
    earlier, classes, ids = (
        samples.findings.earlier and samples.findings.earlier.manifest,
        samples.classes,
        samples["class"],
    )
    if not earlier:
        return samples
    if path := job.options.labels.class_file:
        listed, now = set(classes.names), dict(enumerate(classes.names))
        shifted = [name for id, name in enumerate(earlier.classes) if name in listed and now.get(id) != name]
        if shifted and "class_file" in job.options.inherited:
            raise question(
                f"{path} has changed, and would give other ids to classes such as {shifted[0]!r}.",
                [
                    choice("--class_file", "none", gives="the old ids"),
                    choice("--class_file", path, gives="the file's ids"),
                ],
            )
        return samples
    used, old = np.unique(ids[ids >= 0]), samples.findings.earlier.decisions
    had_names = earlier.classes != list(map(str, range(len(earlier.classes))))
    if not classes.named and had_names and not set(earlier.classes).isdisjoint(map(str, used)):
        # The integers were names, beside others that have gone.
        ids = np.where(ids >= 0, np.searchsorted(used, ids), ids)
        classes = Classes(len(used), list(map(str, used)), named=True)
    rows = np.flatnonzero((sure := samples.findings.recall.sure) >= 0)
    rows = rows[(old["class"][sure[rows]] >= 0) & (old["relabel"][sure[rows]] == 0) & (ids[rows] >= 0)]
    if not classes.named:  # Integers are their own ids.
        if 0 < classes.count < earlier.num_classes and not had_names:
            classes = Classes(earlier.num_classes, list(earlier.classes))
    elif len(earlier.classes) < earlier.num_classes:
        raise UsageError(
            f"The dataset's labels are numbers up to {earlier.num_classes - 1:,}, and names such as "
            f"{max(classes.names)!r} would give them other ids. Make all labels numbers, or use --overwrite."
        )
    elif (
        not had_names
        and len(rows)
        and classes.count >= earlier.num_classes
        and np.array_equal(ids[rows], old["class"][sure[rows]])
        and set(earlier.classes).isdisjoint(classes.names)
    ):
        pass  # The same integers have been given names.
    else:
        before = samples.findings.class_map.followed(dict(enumerate(earlier.classes)), classes.names)
        names = list(with_names(before, classes.names).values())
        if names[: classes.count] != classes.names:  # A list may have a name twice, as ImageNet's has.
            places = {name: place for place, name in enumerate(names)}
            moved = np.array([places[name] for name in classes.names], np.int64).take(ids, mode="clip")
            ids = np.where((ids >= 0) & (ids < len(classes.names)), moved, ids)
        classes = Classes(max(len(names), classes.count), names, named=True)
    if job.options.labels.overlapping_labels == "offset" and classes.count != earlier.num_classes:
        raise UsageError(
            "The number of classes has changed, which under --overlapping_labels offset may shift the "
            "ids of old classes. Use --overwrite."
        )
    return replace(samples.with_columns({"class": ids}), classes=classes)


def _from_one(count: int) -> str:
    return f"The labels go up to {count:,}, as many as there are names, so 1 is the first class, with id 0."


def _any(values: Sequence[Label], kind: type) -> bool:
    return any(isinstance(label, kind) for _, label in values)


def _integers(values: Sequence[Label]) -> list[int]:
    return [NO_LABEL if label is None else int(label) for _, label in values]


def _name_of(label: int | str | None, names: Sequence[str]) -> int | str | None:
    if not names or not isinstance(label, int):
        return label
    return names[label] if 0 <= label < len(names) else None if label < 0 else str(label)


def _rank(values: Sequence[Label]) -> tuple[list[int], list[str]]:
    names = ranked(str(label) for _, label in values if label is not None)
    rank = {name: number for number, name in enumerate(names)}
    return [NO_LABEL if label is None else rank[str(label)] for _, label in values], names


def _offset(values: Sequence[Label]) -> tuple[list[int], list[str]]:
    """Each input's integers follow those of the input before, and all names follow them."""
    counts: dict[int, int] = defaultdict(int)
    for input, label in sorted(values, key=lambda value: value[0]):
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


def _refuse_overlap(labels: Coded, splits: Coded, job: Job) -> None:
    for code in range(len(splits.values)):
        owners: dict[int, int] = {}
        for input, label in labels.among(splits.codes == code):
            if label is not None and label >= 0 and owners.setdefault(label, input) != input:
                both = f"{job.inputs[owners[label]].path} and {job.inputs[input].path}"
                raise question(f"{both} both use the label {label}.", OVERLAPS)
