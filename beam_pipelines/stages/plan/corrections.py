"""Applying --drop and --relabel."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.stages.plan.classes import Classes, ranked
from beam_pipelines.stages.scan import hash_texts
from beam_pipelines.tables.cells import as_label
from beam_pipelines.wording import counted, first_of, printable


def look_up(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each of `wanted`, the place of its first equal in `among`, or -1."""
    if not len(among):
        return np.full(len(wanted), -1)
    values, firsts = np.unique(among, return_index=True)
    at = np.minimum(np.searchsorted(values, wanted), len(values) - 1)
    return np.where(values[at] == wanted, firsts[at], -1)


def match_keys(flag: str, listed: Sequence[str], keys: np.ndarray, notices: list[str]) -> np.ndarray:
    """For each row, the place of its key among the `listed`, or -1. `keys` are the hashes of the rows'."""
    places = look_up(keys, hash_texts(listed))
    if unmatched := [listed[at] for at in np.setdiff1d(np.arange(len(listed)), places).tolist()]:
        notices.append(
            f"{flag} lists {counted(len(unmatched), 'key')} that no sample has: "
            f"{printable(first_of(unmatched, 5))}. Keys are matched whole, as the dataset stores them."
        )
    return places


def relabel(
    classes: Classes, labels: Mapping[str, str], keys: np.ndarray, notices: list[str], *, closed: bool
) -> Classes:
    """A label is a class's name, or else its id. A new class comes last, unless the list is `closed`."""
    if not classes.count:
        raise UsageError("--relabel changes labels, and the samples have none. Give them with --label_file.")
    places = match_keys("--relabel", list(labels), keys, notices)
    rows, given = np.flatnonzero(places >= 0), [unicodedata.normalize("NFC", x) for x in labels.values()]
    used = {given[place] for place in np.unique(places[rows]).tolist()}
    ids = {name: number for number, name in enumerate(classes.names) if name in used}
    names, count = list(classes.names), classes.count
    are_numbers = any(name.isdecimal() for name in names) and classes.named
    for label in ranked(used - ids.keys()):
        number = as_label(label)
        if isinstance(number, int) and not are_numbers and (0 <= number < count or not classes.named):
            ids[label] = number
        elif closed or not classes.named or (isinstance(number, int) and not are_numbers):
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
    if len(names) == classes.count and count <= 2 * len(keys) + len(names):
        names += map(str, range(len(names), count))
    changed = classes.ids.copy()
    changed[rows] = [ids[given[place]] for place in places[rows].tolist()]
    notices.append(f"--relabel changed {counted(int(np.sum(changed != classes.ids)), 'label')}.")
    others = None if classes.others is None else classes.others & (places < 0)
    return replace(classes, ids=changed, count=count, names=names, others=others)
