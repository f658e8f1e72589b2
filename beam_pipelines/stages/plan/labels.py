"""Where each sample's label comes from: its source, its own columns, a pattern, or a label file.

`own_label` holds pairs of an input's number and a label, because each input numbers its classes for itself.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.job.job import Job
from beam_pipelines.meaning.classes import NO_LABEL, as_label
from beam_pipelines.stages.plan.samples import Coded, Samples, Vocabulary
from beam_pipelines.tables.table import FOUND_LABEL, LABEL, OWN_LABEL
from beam_pipelines.wording import counted

UNLABELLED = -1
UNLISTED = "unlisted"
"""The column that is 1 for a sample which no table lists, and --label_regex does not match."""


def label_by_own_columns(samples: Samples, job: Job) -> Samples:
    """A packed file's column of labels is the source's own. One that was only found gives way to folders."""
    for name in (name for name in (OWN_LABEL, FOUND_LABEL) if name in samples):
        own, found = samples.coded("own_label"), samples.coded(name)
        codes, values = own.codes.copy(), list(own.values)
        for input in np.unique(samples["input"][found.codes > 0]).tolist():
            has_label = (samples["input"] == input) & (found.codes > 0)
            if name == FOUND_LABEL and len(_labels_among(own, has_label)) > 1:
                samples.findings.notices.append(
                    "The classes are the input's own. --label_column takes a table's."
                )
                continue
            rows = np.isin(samples["own_split"], samples["own_split"][has_label])
            used = np.unique(found.codes[rows]) if name == OWN_LABEL else np.arange(len(found.values))
            codes[rows] = len(values) + np.searchsorted(used, found.codes[rows])
            values += [(input, found.values[code]) for code in used.tolist()]
        is_gone = np.isin(np.arange(len(values)), np.setdiff1d(own.codes, codes))
        values = [
            (input, None if gone else label) for (input, label), gone in zip(values, is_gone, strict=True)
        ]
        samples = samples.with_columns({"own_label": Coded(codes, values), name: None})
    return samples


def label_by_pattern(samples: Samples, job: Job) -> Samples:
    if not (pattern := job.options.labels.label_regex):
        return samples
    keys, labels = itertools.chain.from_iterable(samples.key_batches()), Vocabulary()
    codes = np.fromiter(map(labels.code, map(job.options.labels.pattern_reader(), keys)), np.uint32)
    if not codes.any():
        raise UsageError(f"--label_regex {pattern} matches no key. The first is {samples.key(0)!r}.")
    samples.findings.required["--label_regex"] = True
    return samples.with_columns(
        {LABEL: Coded(codes, list(labels.codes)), "--label_regex": (codes > 0).astype(np.uint8)}
    )


def prefer_listed_labels(samples: Samples, job: Job) -> Samples:
    """A split that no label reaches is kept, as a test set is, with its own classes if the table has them.

    The exception is a table whose images lie in folders of the same classes. It chooses among them.
    """
    if LABEL not in samples and not samples.findings.required:
        return samples
    own, given = samples.coded("own_label"), samples.coded("given_split")
    named = {found.split for found in job.inputs}
    listed = samples.coded(LABEL) if LABEL in samples else Coded(np.zeros(len(samples), np.uint8), [None])
    known, labels = set(listed.values) - {None}, Vocabulary()
    labels.codes = {value: code for code, value in enumerate(listed.values)}
    codes, is_free = listed.codes.astype(np.uint32), np.zeros(len(samples), bool)
    chooses = bool(known and known & _labels_among(own, listed.codes > 0))
    for code, name in enumerate(given.values) if len(given.values) > 1 else ():
        inside = given.codes == code
        if listed.codes[inside].any():
            continue
        if not (classes := _labels_among(own, inside)) or (known and not known & classes):
            is_free |= inside
        elif known and (name in named or not chooses):
            is_free |= inside
            used, places = np.unique(own.codes[inside], return_inverse=True)
            codes[inside] = np.array([labels.code(_as_listed(own.values[one][1])) for one in used])[places]
            samples.findings.notices.append(f"No table labels the split {name}, so it keeps its own classes.")
    has_classes = bool(known or _labels_among(own, samples.remaining))
    is_unlisted = np.ones(len(samples), np.uint8)
    for rule, gives_labels in samples.findings.required.items():
        has_row = samples[rule] > 0
        is_unlisted &= ~has_row
        is_spared = is_free & ~np.isin(given.codes, given.codes[has_row])
        if not gives_labels:
            is_spared &= given.where([has_classes and name in named for name in given.values]) | bool(known)
        samples = samples.without(rule, ~has_row & ~is_spared).with_columns({rule: None})
    label = Coded(codes, list(labels.codes)) if LABEL in samples else None
    return samples.with_columns({LABEL: label, UNLISTED: is_unlisted})


def mark_unlabelled_splits(samples: Samples, job: Job) -> Samples:
    """Gives a label to all of a split that has none, so that one feature spec reads every shard."""
    splits, classes, notices = samples.coded("split"), samples["class"].copy(), samples.findings.notices
    for code, name in enumerate(splits.values) if samples.classes.count else ():
        labels = classes[inside := (splits.codes == code) & samples.remaining]
        count = int(np.count_nonzero((labels < 0) & (labels != NO_LABEL)))
        if inside.any() and np.all(labels == NO_LABEL):
            classes[inside] = UNLABELLED
            notices.append(f"The split {name} has no labels: its records have the label {UNLABELLED}.")
        elif count and np.any(labels >= 0):
            notices.append(
                f"The split {name} has {counted(count, 'sample')} with a negative label, which "
                "is no class. Relabel or remove them if your training needs a class for every sample."
            )
    return samples.with_columns({"class": classes})


def _labels_among(own: Coded, rows: np.ndarray) -> set[Any]:
    return {_as_listed(label) for _, label in own.among(rows)} - {None}


def _as_listed(label: int | str | None) -> int | str | None:
    """The folder `7` is the label 7 of a table."""
    return as_label(label) if isinstance(label, str) else label
