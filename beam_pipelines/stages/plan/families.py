"""The rule that says which samples must not straddle splits or folds."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipelines.format.digests import hash_texts
from beam_pipelines.format.families import (
    ROBOFLOW_MARK,
    as_tie,
    join_families,
    roboflow_photo,
    stored_families,
)
from beam_pipelines.format.shuffling import first_equal
from beam_pipelines.format.splits import is_training
from beam_pipelines.job.job import Job
from beam_pipelines.options.labels import NONE
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.arrivals import Arrivals
from beam_pipelines.sources.tfrecords.dataset import DatasetSource
from beam_pipelines.stages.plan.paired import shared_partners
from beam_pipelines.stages.plan.samples import Samples
from beam_pipelines.tables.table import ID
from beam_pipelines.wording import first_of, printable


def find_families(samples: Samples, job: Job) -> Samples:
    """A job that deals nothing out has no column `family`, but stores the ties that it knows for free."""
    families = samples.findings.families = join_families(len(samples), _ties(samples, job))
    return samples.with_columns({"family": families if job.options.selection.deals else None})


def ask_about_groups(samples: Samples, job: Job) -> Samples:
    """Only the user knows whether the samples with one id show the same patient, say, or the same camera."""
    selection, splits, rows = job.options.selection, samples.coded("split"), samples.leaders()
    if not selection.deals or job.options.labels.group_column:
        return samples
    if (is_dealt := splits.where(list(map(is_training, splits.values)))[rows]).any():
        rows = rows[is_dealt]
    ties = [samples["family"][rows] + 1, *[samples.strata(rows) + 1] * (selection.split_by == "class")]
    units, choices = join_families(len(rows), ties), {}
    for name in (name for name in samples.table.column_names if name.startswith(ID)):
        ids, classes = samples[name][rows], samples.strata(rows)
        count = len(np.unique(ids[ids != 0]))
        is_class = np.array_equal(first_equal(ids), first_equal(classes))
        # Two values are a flag, such as `case` or control, and are too few to deal out.
        if count > 2 and not is_class and np.any((units != units[first_equal(ids)]) & (ids != 0)):
            choices[name[len(ID) :]] = f"each of its {count:,} values stays in one split"
    if not choices:
        return samples
    raise question(
        f"Several samples share a value of {printable(first_of(list(choices)))}. If they show one patient, "
        "video or the like, dealing them out one by one would leak held-out data.",
        [
            *(choice("--group_column", title, gives=gives) for title, gives in choices.items()),
            choice("--group_column", NONE, gives="they are unrelated"),
        ],
    )


def roboflow_photos(samples: Samples) -> Iterator[np.ndarray]:
    """One column with a hash of the photo that each sample is a copy of, or 0. None if no key tells."""
    if pc.any(pc.match_substring(samples.table["key"], ROBOFLOW_MARK)).as_py():
        names = (list(map(roboflow_photo, keys)) for keys in samples.key_batches())
        yield np.concatenate([hash_texts(some) * np.array(list(map(bool, some))) for some in names])


def _ties(samples: Samples, job: Job) -> Iterator[np.ndarray]:
    """Samples with an equal value other than 0 belong together. So do those that a filtered one links."""
    yield from (samples[name] for name in ("content", "copy") if name in samples)
    yield from (as_tie(samples[name]) for name in ("leader", "entry", "group") if name in samples)
    yield from roboflow_photos(samples)
    if job.options.selection.deals and not job.is_trial:
        yield from shared_partners(samples)
    for number, found in enumerate(job.inputs):
        if isinstance(source := found.source, DatasetSource):
            stored = stored_families(source.root, source.manifest, samples["key_hash"])
            yield stored * (samples["input"] == number)
        elif isinstance(source, Arrivals):
            yield source.families(samples["key_hash"])
