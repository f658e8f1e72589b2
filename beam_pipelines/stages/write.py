"""Write: turn a sample into the outcomes of its positions."""

from __future__ import annotations

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.job import Job
from beam_pipelines.stages.runs import RunWriter
from transforms.sample import Sample


def write_outcome(sample: Sample, writer: RunWriter, job: Job) -> tuple[str, int]:
    """Returns what became of the sample (`records`, `rejected` or `filtered`) and at how many positions."""
    if sample.drop is not None:
        for position in sample.positions:
            writer.add_drop(position, sample.drop)
        return "rejected" if sample.drop.rejected else "filtered", len(sample.positions)
    if sample.data is None or sample.format is None:
        raise UsageError(f"The sample {sample.key!r} is not encoded: put Encode before WriteShards.")
    payload, origin = job.layout.pack(sample), sample.origin
    can_point = origin is not None and payload.endswith(origin.data) and storage.is_local(origin.path)
    (position,) = sample.positions
    writer.add_record(position, payload, origin if can_point and not job.options.run.no_pointers else None)
    return "records", 1
