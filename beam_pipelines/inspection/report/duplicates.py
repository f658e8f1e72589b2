"""From records that look the same to groups of samples, and to leaks between splits."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable

import numpy as np

from beam_pipelines.inspection.report.findings import Duplicates, Example, Group, Leak
from beam_pipelines.inspection.report.likeness import group_similar, is_flat, join


def find_duplicates(
    rows: np.ndarray, least: float, has_views: bool, describe: Callable[[np.ndarray], list[Example]]
) -> Duplicates:
    """`rows` are measured records, and `describe` turns places among them into examples."""
    flat = is_flat(rows["signature"])
    exact = _first_alike(rows["pixels"])
    if has_views:  # Crops of two different pictures can both be plain background.
        exact[flat] = np.flatnonzero(flat)
    everyone = np.arange(len(rows))
    similar = group_similar(rows["signature"], np.flatnonzero((exact == everyone) & ~flat), least)
    samples = _first_alike(rows["sample"])
    exact_groups, groups = (join(samples, everyone, alike) for alike in (exact, similar[exact]))

    # A sample is shown by a view that matched another sample, and a view of its own is no match.
    matched = np.flatnonzero(np.isin(similar[exact], similar[exact][samples != samples[similar[exact]]]))
    members = matched[np.unique(samples[matched], return_index=True)[1]]
    members = members[np.argsort(groups[members], kind="stable")]
    found, copies = [], 0
    described = zip(groups[members].tolist(), exact_groups[members].tolist(), describe(members), strict=True)
    for _, group in itertools.groupby(described, key=lambda member: member[0]):
        _, pictures, examples = zip(*group, strict=True)
        copies += len(pictures) - len(set(pictures))
        found.append(_group(list(examples), is_exact=len(set(pictures)) == 1))
    found.sort(key=lambda group: (-len(group.members), group.members[0].key))
    leaked = sum(
        member.split != ("train" if "train" in group.splits else group.splits[0])
        for group in found
        for member in group.members
    )
    return Duplicates(least, copies, len(members) - len(found) - copies, leaked, _leaks(found), found)


def _first_alike(values: np.ndarray) -> np.ndarray:
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return first[which]


def _group(members: list[Example], *, is_exact: bool) -> Group:
    members.sort(key=lambda member: (member.split != "train", member.split, member.key))
    splits = list(dict.fromkeys(member.split for member in members))
    labels = {member.label for member in members} - {None}
    return Group("exact" if is_exact else "near", splits, len(labels) > 1, members)


def _leaks(groups: list[Group]) -> list[Leak]:
    counts: Counter[tuple[str, str]] = Counter()
    for group in groups:
        sizes = Counter(member.split for member in group.members)
        for split, other in itertools.permutations(sizes, 2):
            counts[split, other] += sizes[split]
    return [Leak(split, other, count) for (split, other), count in sorted(counts.items())]
