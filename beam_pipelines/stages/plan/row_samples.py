"""Which sample each row of a table is about."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.arrow import to_list, to_numpy
from beam_pipelines.format.splits import same_split, split_in
from beam_pipelines.job.job import Job
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.archives.store import plain_path
from beam_pipelines.stages.plan.samples import Samples
from beam_pipelines.stages.plan.tables import TRIAL_BYTES
from beam_pipelines.tables.matching import (
    AMBIGUOUS,
    MISSING,
    Keys,
    Matcher,
    Spelling,
    ambiguity,
    find_spelling,
)
from beam_pipelines.tables.sheet import LINE
from beam_pipelines.tables.table import NAME, Table

Finder = Callable[[pa.Table], np.ndarray]
"""Gives the sample of each row in a batch, or MISSING."""

_DIGITS = re.compile("([0-9]+)")


def keys_with_roots(samples: Samples, job: Job) -> Keys:
    roots = [f"{found.path}/{found.source.key_wrapper}".rstrip("/") for found in job.inputs]

    def keys() -> Iterator[tuple[str, list[str]]]:
        inputs, start = samples["input"], 0
        for some in samples.key_batches():
            its = inputs[start : (start := start + len(some))]
            for first, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(its)) + 1, len(some)]):
                yield roots[its[first]], some[first:stop]

    return keys


def finder_for(table: Table, samples: Samples, job: Job, keys: Keys) -> Finder:
    if table.is_own or not table.rows.rows:
        return lambda batch: to_numpy(batch[LINE])
    return _by_name(table, samples, keys) if table.has(NAME) else _in_order(table, samples, job)


def _by_name(table: Table, samples: Samples, keys: Keys) -> Finder:
    """A name that fits several samples means the one in the table's own split, or else in its own folder."""

    def names() -> Iterator[list[str]]:
        return (to_list(batch[NAME]) for batch in table.rows)

    among = None if table.input is None else samples["input"] == table.input
    among = _below(table.path, keys, ".*") if table.is_local else among
    matcher = Matcher(keys, spelling := Spelling(), among)
    if not any(np.any(matcher.find(some) != MISSING) for some in names()):
        try:
            matcher = Matcher(keys, spelling := find_spelling(table.path, names, keys, len(samples)), among)
            table.notices.append(f"The names in {table.name} were matched ignoring {spelling.describe()}.")
        except UsageError:
            if not table.is_local and not (
                samples.findings.is_partial and table.rows.bytes > TRIAL_BYTES / 2
            ):
                raise
    splits, home = samples.coded("split"), table.split or split_in(table.name) or ""
    homes = [name for name in splits.values if same_split(name, home)]
    table.split = table.split and next(iter(homes), table.split)

    @functools.cache
    def nearer() -> Matcher:
        at_home = splits.where([name in homes for name in splits.values])
        # Further down than the table's folder and its `images`, there may be masks of the same names.
        near = at_home if homes else _below(table.path, keys, "(images/)?[^/]*")
        return Matcher(keys, spelling, near if among is None else near & among)

    # Where the splits use the same names, the namesake of a missing image is another image.
    if homes and len(splits.values) > 1 and any(np.any(matcher.find(some) == AMBIGUOUS) for some in names()):
        matcher = nearer()

    def find(batch: pa.Table) -> np.ndarray:
        found = matcher.find(listed := to_list(batch[NAME]))
        if len(doubted := np.flatnonzero(found == AMBIGUOUS)):
            found[doubted] = nearer().find([listed[at] for at in doubted])
            if np.any(found[doubted] < 0):
                raise ambiguity(table.path, listed[doubted[np.argmin(found[doubted])]], keys)
        return found

    return find


def _below(path: str, keys: Keys, rest: str) -> np.ndarray:
    """A mask of the samples whose paths are the folder of `path`, and then something that fits `rest`."""
    fits = re.compile(f"{re.escape(plain_path(storage.parent(path)))}/{rest}", re.DOTALL).fullmatch
    return np.array([bool(fits(f"{root}/{key}")) for root, some in keys() for key in some])


def _in_order(table: Table, samples: Samples, job: Job) -> Finder:
    """Rows without names follow the samples. In a folder `10.png` comes before `2.png`, so that is asked."""
    if table.rows.rows != len(samples) and not samples.findings.is_partial:
        raise UsageError(
            f"{table.path} has {table.rows.rows:,} rows for {len(samples):,} samples, and no column of names "
            "to match them by. If it has one, give --path_column."
        )
    wanted, order = job.options.labels.label_order, np.arange(len(samples))
    if wanted == "numeric":
        stretches = np.cumsum(np.diff(samples["own_split"], prepend=0) != 0).tolist()
        places = list(zip(stretches, map(_numbered, itertools.chain(*samples.key_batches())), strict=True))
        order = np.array(sorted(range(len(places)), key=places.__getitem__))
    for one, other in (
        itertools.pairwise(itertools.chain.from_iterable(samples.key_batches())) if not wanted else ()
    ):
        if (
            one < other
            and (first := _numbered(one)) > (second := _numbered(other))
            and first[::2] == second[::2]
        ):
            raise question(
                f"The rows of {table.name} name no images, and could follow either of two orders.",
                [
                    choice("--label_order", "numeric", gives=f"{other} comes before {one}"),
                    choice("--label_order", "source", gives=f"{one} comes before {other}"),
                ],
            )
    lines = np.sort(np.concatenate([to_numpy(batch[LINE]) for batch in table.rows]))
    order = np.append(order, MISSING)
    return lambda batch: order.take(np.searchsorted(lines, to_numpy(batch[LINE])), mode="clip")


def _numbered(key: str) -> list[str | int]:
    """Text and numbers in turn."""
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(key))]
