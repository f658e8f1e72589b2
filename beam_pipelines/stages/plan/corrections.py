"""Applying --drop and --relabel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.job.corrections import read_drops, read_relabels
from beam_pipelines.job.job import Job
from beam_pipelines.meaning.classes import as_label, as_name, ranked
from beam_pipelines.stages.plan.samples import Samples, look_up
from beam_pipelines.wording import counted, first_of, printable


def drop_listed(samples: Samples, job: Job) -> Samples:
    keys = read_drops(job.options)
    return samples.without("--drop", _match_keys("--drop", keys, samples) >= 0) if keys else samples


def relabel(samples: Samples, job: Job) -> Samples:
    """A label is a class's name, or else its id. A new class comes last, unless there is a --class_file."""
    if not (labels := read_relabels(job.options)):
        return samples
    if not (classes := samples.classes).count:
        raise UsageError("--relabel changes labels, and the samples have none. Give them with --label_file.")
    places, notices = _match_keys("--relabel", list(labels), samples), samples.findings.notices
    rows, given = np.flatnonzero(places >= 0), list(map(as_name, labels.values()))
    used = {given[place] for place in np.unique(places[rows]).tolist()}
    ids = {as_name(name): number for number, name in enumerate(classes.names) if as_name(name) in used}
    names, count = list(classes.names), classes.count
    are_numbers = any(name.isdecimal() for name in names) and classes.named
    for label in ranked(used - ids.keys()):
        number = as_label(label)
        if isinstance(number, int) and not are_numbers and (0 <= number < count or not classes.named):
            ids[label] = number
        elif (
            job.options.labels.class_file
            or not classes.named
            or (isinstance(number, int) and not are_numbers)
        ):
            raise UsageError(
                f"--relabel gives the label {label!r}, which is none of the classes: "
                f"{printable(first_of(classes.names))}."
            )
        else:
            ids[label] = len(names)
            names.append(label)
    if new := names[len(classes.names) :]:
        notices.append(
            f"--relabel added {counted(len(new), 'class', 'classes')}: {printable(first_of(new))}."
        )
    count = max(count, len(names), max(ids.values(), default=0) + 1)
    if len(names) == classes.count and count <= 2 * len(samples) + len(names):
        names += map(str, range(len(names), count))
    changed = samples["class"].copy()
    changed[rows] = [ids[given[place]] for place in places[rows].tolist()]
    notices.append(f"--relabel changed {counted(int(np.sum(changed != samples['class'])), 'label')}.")
    return replace(
        samples.with_columns({"class": changed}), classes=replace(classes, count=count, names=names)
    )


def _match_keys(flag: str, listed: Sequence[str], samples: Samples) -> np.ndarray:
    """For each sample, the place of its key among the `listed`, or -1."""
    places = look_up(samples["key_hash"], hash_texts(listed))
    unmatched = (listed[at] for at in np.setdiff1d(np.arange(len(listed)), places).tolist())
    if strays := [key for key in unmatched if not key.startswith("#")]:
        samples.findings.notices.append(
            f"{flag} lists {counted(len(strays), 'key')} that no sample has: "
            f"{printable(first_of(strays, 5))}. Keys are matched whole, as the dataset stores them."
        )
    return places
