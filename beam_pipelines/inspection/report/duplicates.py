"""From records that look the same to groups of samples, and to leaks between splits."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beam_pipelines.format.shuffling import first_equal
from beam_pipelines.inspection.report.findings import Duplicates, Example, Group, Leak
from beam_pipelines.inspection.report.likeness import group_similar, is_flat, join


class Looks(NamedTuple):
    """For each measured record, the place of the first that is like it."""

    exact: np.ndarray
    near: np.ndarray
    """Both join the views of a sample too."""
    is_match: np.ndarray
    """A mask of the records that look like one of another sample."""


def compare_pixels(rows: np.ndarray, least: float, has_views: bool) -> Looks:
    flat = is_flat(rows["signature"])
    exact = first_equal(rows["pixels"])
    if has_views:  # Crops of two different pictures can both be plain background.
        exact[flat] = np.flatnonzero(flat)
    everyone = np.arange(len(rows))
    similar = group_similar(rows["signature"], np.flatnonzero((exact == everyone) & ~flat), least)[exact]
    samples = first_equal(rows["sample"])
    is_match = np.isin(similar, similar[samples != samples[similar]])
    return Looks(join(samples, everyone, exact), join(samples, everyone, similar), is_match)


def find_duplicates(
    rows: np.ndarray,
    looks: Looks,
    copies: np.ndarray | None,
    least: float,
    describe: Callable[[np.ndarray], list[Example]],
) -> Duplicates:
    """`copies` are the pairs of `rows` that embeddings match. `describe` turns places into examples."""
    pairs = np.zeros((2, 0), int) if copies is None else copies
    pairs = pairs[:, looks.near[pairs[0]] != looks.near[pairs[1]]]
    groups = join(looks.near, *pairs)
    # A sample is shown by a view that matched another sample.
    matched = np.append(np.flatnonzero(looks.is_match), pairs)
    members = matched[np.unique(rows["sample"][matched], return_index=True)[1]]
    members = members[np.argsort(groups[members], kind="stable")]
    pictures, likenesses = (len(np.unique(alike[members])) for alike in (looks.exact, looks.near))
    described = zip(members.tolist(), describe(members), strict=True)
    found = [
        _group(list(some), looks) for _, some in itertools.groupby(described, lambda each: groups[each[0]])
    ]
    found.sort(key=lambda group: (-len(group.members), group.members[0].key))
    leaked = sum(
        member.split != ("train" if "train" in group.splits else group.splits[0])
        for group in found
        for member in group.members
    )
    counts = (
        len(members) - pictures,
        pictures - likenesses,
        None if copies is None else likenesses - len(found),
    )
    return Duplicates(least, *counts, leaked, _leaks(found), found)


def _group(placed: list[tuple[int, Example]], looks: Looks) -> Group:
    placed.sort(key=lambda pair: (pair[1].split != "train", pair[1].split, pair[1].key))
    places, members = [place for place, _ in placed], [member for _, member in placed]
    near = np.unique(first_equal(looks.near[places]), return_inverse=True)[1]
    kind = "embedding" if near.any() else "near" if np.ptp(looks.exact[places]) else "exact"
    splits = list(dict.fromkeys(member.split for member in members))
    labels = {member.label for member in members} - {None}
    return Group(kind, splits, len(labels) > 1, members, near.tolist())


def _leaks(groups: list[Group]) -> list[Leak]:
    counts: Counter[tuple[str, str]] = Counter()
    for group in groups:
        sizes = Counter(member.split for member in group.members)
        for split, other in itertools.permutations(sizes, 2):
            counts[split, other] += sizes[split]
    return [Leak(split, other, count) for (split, other), count in sorted(counts.items())]
