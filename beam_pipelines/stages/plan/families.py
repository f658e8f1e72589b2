"""The rule that says which samples must not straddle splits or folds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipelines.format.families import ROBOFLOW_MARK, join_families, roboflow_photos, stored_families
from beam_pipelines.job.job import Job
from beam_pipelines.sources.tfrecords.dataset import DatasetSource
from beam_pipelines.stages.plan.samples import Samples


def find_families(samples: Samples, job: Job) -> Samples:
    """A job that deals nothing out has no column `family`, but stores the ties that it knows for free."""
    families = samples.findings.families = join_families(len(samples), _ties(samples, job))
    return samples.with_columns({"family": families if job.options.selection.deals else None})


def _ties(samples: Samples, job: Job) -> Iterator[np.ndarray]:
    """Samples with an equal value other than 0 belong together. So do those that a filtered one links."""
    yield from (samples[name] for name in ("content", "copy") if name in samples)
    for name in (name for name in ("leader", "entry", "group") if name in samples):
        yield (samples[name] + 1) * (np.bincount(samples[name])[samples[name]] > 1)
    if pc.any(pc.match_substring(samples.table["key"], ROBOFLOW_MARK)).as_py():
        yield roboflow_photos(itertools.chain.from_iterable(samples.key_batches()))
    for number, found in enumerate(job.inputs):
        if isinstance(source := found.source, DatasetSource):
            stored = stored_families(source.root, source.manifest, samples["key_hash"])
            yield stored * (samples["input"] == number)
