"""Turn image datasets into shuffled, sharded TFRecords with Apache Beam.

The names in `__all__`, here and in `transforms`, are the public interface. Modules may change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from beam_pipelines.errors import DamageError, JobError, UsageError

if TYPE_CHECKING:
    from beam_pipelines.api import convert_dataset, open_job
    from beam_pipelines.dataset import Dataset, open_dataset
    from beam_pipelines.loaders.masks import pair_masks
    from beam_pipelines.loaders.samplers import (
        ContrastivePairs,
        HardTriplets,
        PartialFCBatches,
        PKBatches,
        ViewBatches,
    )
    from beam_pipelines.manifest import Manifest
    from beam_pipelines.ptransforms import ReadSamples, WriteShards
    from beam_pipelines.record import Record
    from beam_pipelines.runners.local import LocalRunner
    from beam_pipelines.sources.base import Entry, Source
    from beam_pipelines.sources.python import from_arrays, from_function, from_paths

__all__ = [
    "ContrastivePairs",
    "DamageError",
    "Dataset",
    "Entry",
    "HardTriplets",
    "JobError",
    "LocalRunner",
    "Manifest",
    "PKBatches",
    "PartialFCBatches",
    "ReadSamples",
    "Record",
    "Source",
    "UsageError",
    "ViewBatches",
    "WriteShards",
    "convert_dataset",
    "from_arrays",
    "from_function",
    "from_paths",
    "open_dataset",
    "open_job",
    "pair_masks",
]

# Loaded on first use, so that training code which only reads imports neither Beam nor `transforms`.
_READING = {
    "Dataset": "dataset",
    "Manifest": "manifest",
    "Record": "record",
    "open_dataset": "dataset",
    "pair_masks": "loaders.masks",
    "ContrastivePairs": "loaders.samplers",
    "HardTriplets": "loaders.samplers",
    "PKBatches": "loaders.samplers",
    "PartialFCBatches": "loaders.samplers",
    "ViewBatches": "loaders.samplers",
}
_CONVERTING = {
    "LocalRunner": "runners.local",
    "ReadSamples": "ptransforms",
    "WriteShards": "ptransforms",
    "convert_dataset": "api",
    "open_job": "api",
    "Entry": "sources.base",
    "Source": "sources.base",
    "from_arrays": "sources.python",
    "from_function": "sources.python",
    "from_paths": "sources.python",
}


def __getattr__(name: str) -> Any:
    if name in _CONVERTING:
        from beam_pipelines.own_transforms import import_own_transforms
        from beam_pipelines.runners.quiet import import_beam

        import_own_transforms()
        if _CONVERTING[name] in ("ptransforms", "runners.local"):
            import_beam()
    elif name not in _READING:
        raise AttributeError(f"module 'beam_pipelines' has no attribute {name!r}")
    return getattr(importlib.import_module(f"beam_pipelines.{(_READING | _CONVERTING)[name]}"), name)
