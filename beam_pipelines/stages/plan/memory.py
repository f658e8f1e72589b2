"""The rules by which an update starts from its dataset's decisions, and every job leaves its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beam_pipelines.errors import DamageError
from beam_pipelines.format.balance import FREE
from beam_pipelines.format.digests import hash_texts
from beam_pipelines.format.shuffling import mix, rank_in_groups
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.corrections import read_drops
from beam_pipelines.job.job import Job
from beam_pipelines.questions import choice, question
from beam_pipelines.reading.records import Records
from beam_pipelines.stages.plan.earlier_dataset import DROPPED, GONE, LEFT_OUT, WRITTEN, Decisions, Earlier
from beam_pipelines.stages.plan.families import roboflow_photos
from beam_pipelines.stages.plan.samples import Samples, look_up
from beam_pipelines.storage.tree import is_excluded
from beam_pipelines.wording import counted, first_of, printable

_TIES = {"group": "group_hash", "photo": "photo"}
_KEPT = {"key": "key_hash", "content": "picture"} | {n: n for n in ("stamp", "class", "drop", "relabel")}
"""Columns of the decisions, each with its name among the samples."""


@dataclass(frozen=True)
class Recall:
    """For each row, an entry of the earlier decisions, or -1."""

    own: np.ndarray
    """The entry that the row succeeds. No two rows have the same."""
    sure: np.ndarray
    """The same, unless only a key that may have passed to another image links the two."""
    model: np.ndarray
    """The entry whose corrections the row takes over: the sure one, or else that of an equal image."""
    is_listed: np.ndarray
    """A mask of the rows that no label file has left out."""


def recognise(samples: Samples, job: Job) -> Samples:
    """Finds each sample's entry: by key and content, then by content, and last by key."""
    samples = samples.with_columns({"photo": next(roboflow_photos(samples), None)})
    if not (findings := samples.findings).earlier:
        return samples
    keys, contents = samples["key_hash"], samples["picture"]
    findings.earlier = findings.earlier.with_whole_contents(contents)
    old, own = findings.earlier.decisions, np.full(len(samples), -1)
    _pair(own, keys ^ mix(contents), old["key"] ^ mix(old["content"]))
    _pair(own, contents, old["content"])
    equal = np.where(contents != 0, look_up(contents, old["content"]), -1)
    _pair(own, keys * (equal < 0), old["key"])
    were = old["content"][own]
    is_same = (were == contents) | (were == 0) | (contents == 0) | (not findings.earlier.knows_sources)
    # A name stays with an image that is edited. A row's number, or a name in another group, proves nothing.
    is_named = np.array([bool(found.source.tree or found.source.keys_are_names) for found in job.inputs])
    is_edited = is_named[samples["input"]]
    if "group_hash" in samples:
        is_edited &= (old["group"][own] == 0) | (old["group"][own] == samples["group_hash"])
    sure = np.where(is_same | is_edited, own, -1)
    model = sure if "entry" in samples else np.where(sure >= 0, sure, equal)  # Faces share their content.
    findings.recall = Recall(own, sure, model, samples.remaining)
    return samples


def _pair(own: np.ndarray, values: np.ndarray, earlier: np.ndarray) -> None:
    """Gives rows that lack one a free entry with an equal value other than 0, the first to the first."""
    rows, free = np.flatnonzero((own < 0) & (values != 0)), np.flatnonzero(~_among(own, len(earlier)))
    if len(rows) and len(free):
        found = look_up(*(each ^ mix(rank_in_groups(each)) for each in (values[rows], earlier[free])))
        own[rows] = np.where(found >= 0, free[found], -1)


def _among(entries: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(entries[entries >= 0], minlength=count) > 0


def earlier_parts(samples: Samples, names: list[str], training: int, by_class: bool) -> np.ndarray:
    """The one of the parts `names` in which each row must stay, or FREE. Folds lie within `training`."""
    if not (recall := samples.findings.recall):
        return np.full(len(samples), FREE, np.int16)
    old, families = samples.findings.earlier.decisions, samples["family"]
    parts = [
        names.index(name) if name in names else training if is_training(name) else FREE for name in old.splits
    ]
    known = np.append(np.array([FREE, *parts], np.int16)[old["split"]], np.int16(FREE))
    fixed, dealt = known[recall.sure], np.flatnonzero(known != FREE)

    def by_value(values: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        return np.where(values != 0, known[np.append(dealt, -1)[look_up(values, earlier[dealt])]], FREE)

    # The others join their families, and then follow what they share with samples that have gone.
    offers = [fixed, by_value(samples["picture"], old["content"])]
    offers += [by_value(samples[ours], old[name]) for name, ours in _TIES.items() if ours in samples]
    offers += [by_value(samples["class"] + 1, old["class"] + 1) if by_class else known[recall.own]]
    for offer in offers:
        of_family = np.full(len(samples), FREE, np.int16)
        np.maximum.at(of_family, families, offer)
        fixed = np.where(fixed == FREE, of_family[families], fixed)
    return fixed


def remember(samples: Samples, job: Job) -> Samples:
    """Settles the decisions, apart from what only converting shows. Filtered rows keep their splits."""
    findings, splits = samples.findings, samples.values["split"]
    columns = {name: samples[ours] for name, ours in (_KEPT | _TIES).items() if ours in samples}
    columns["split"] = (samples["split"] + 1) * samples.remaining
    columns["state"] = np.full(len(samples), LEFT_OUT, np.uint8)
    if "drop" in samples:
        columns["state"][samples["drop"] != 0] = DROPPED
    if recall := findings.recall:
        old = findings.earlier.decisions
        splits = list(dict.fromkeys([*splits, *old.splits]))
        were = np.array([0, *(splits.index(name) + 1 for name in old.splits)], np.uint16)[old["split"]]
        columns["split"] = np.where(
            samples.remaining | (recall.sure < 0), columns["split"], were[recall.sure]
        )
        # The earlier state of an edited image is remembered too, in case it comes back.
        is_succeeded = (old["content"][recall.own] == columns["content"]) | (old["content"][recall.own] == 0)
        gone = ~_among(recall.own[is_succeeded], len(were))
        # A plain copy that has gone needs no entry, because it would follow the one that stays.
        is_plain = (old["drop"] == 0) & (old["relabel"] == 0)
        gone &= ~(
            is_plain & np.isin(old["content"], columns["content"][samples.remaining]) & (old["content"] != 0)
        )
        older = old.columns | {"split": were, "state": np.full(len(were), GONE, np.uint8)}
        columns = {
            name: np.append(Decisions(columns, [])[name], Decisions(older, [])[name][gone])
            for name in sorted(columns.keys() | older.keys())
        }
    findings.decisions = Decisions(columns, splits, findings.lists, findings.source_object_ids)
    return samples


def refuse_removals(samples: Samples, job: Job) -> Samples:
    """An unmounted disk must not empty a dataset. What the user's own flags leave out has not gone."""
    if not (recall := samples.findings.recall) or job.options.run.allow_removals:
        return samples
    earlier, allow = samples.findings.earlier, [choice("--allow_removals", gives="without what has gone")]
    if links := samples.findings.dangling_links:
        problem = f"The input has {counted(len(links), 'link')} to nothing: {printable(first_of(links, 3))}."
        raise question(f"{problem} Is a disk not mounted?", allow)
    old = earlier.decisions
    written = old["state"] == WRITTEN
    gone = written & ~_among(recall.own[recall.is_listed], len(written))
    gone &= ~np.isin(old["key"], hash_texts(read_drops(job.options)))
    if gone.any() and job.options.source.exclude:
        gone &= ~np.isin(old["key"], hash_texts(_excluded_keys(earlier, job)))
    names = dict(enumerate(earlier.manifest.classes)) if gone.any() else {}
    classes = np.setdiff1d(old["class"][gone], old["class"][written & ~gone])
    classes = np.setdiff1d(classes[classes >= 0], samples["class"][recall.is_listed]).tolist()
    splits = np.setdiff1d(old["split"][gone], old["split"][written & ~gone]).tolist()
    whole = [f"the class {names.get(id, id)}" for id in classes]
    whole += [f"the split {old.splits[code - 1]}" for code in splits]
    if whole or 5 * gone.sum() > written.sum():
        among = f", with all of {printable(first_of(whole, 3))}" if whole else ""
        raise question(
            f"The update would remove {gone.sum():,} of the dataset's {counted(int(written.sum()), 'sample')}"
            f"{among}: the input or its labels no longer have them. Is a disk not mounted?",
            allow,
        )
    return samples


def _excluded_keys(earlier: Earlier, job: Job) -> Iterator[str]:
    """The scan does not list what --exclude names, so the keys come from the records."""
    records = Records(job.options.run.output, earlier.manifest, earlier.manifest.splits)
    wrappers = {"", *(found.source.key_wrapper for found in job.inputs)}
    for shard in records.shards():
        with contextlib.suppress(DamageError, FileNotFoundError):
            for key in (record.key for record in records.read(shard) if not isinstance(record, DamageError)):
                forms = {wrapper + rest for wrapper in wrappers for rest in (key, key.partition("/")[2])}
                if any(is_excluded(form, job.options.source.exclude) for form in forms):
                    yield key
