"""A dataset in a few lines of text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from beam_pipelines.format.manifest import REJECTS, Manifest
from beam_pipelines.wording import byte_size, counted, first_of, printable

if TYPE_CHECKING:
    from beam_pipelines.stages.plan.decide import Plan


def summarise(manifest: Manifest) -> str:
    lines = [
        f"{counted(manifest.samples, 'sample')}: {manifest.written:,} written, "
        f"{manifest.filtered:,} filtered, {manifest.rejected:,} rejected"
        + (f" (see {REJECTS})" if manifest.rejected else "")
    ]
    lines += [f"  {count:,} filtered by {rule}" for rule, count in manifest.filtered_by.items()]
    for name, split in manifest.splits.items():
        size = sum(shard.total_bytes for shard in split.shards)
        shards = counted(len(split.shards), "shard")
        lines.append(f"{name}: {counted(split.records, 'record')} in {shards}, {byte_size(size)}")
    lines.append(describe_classes(manifest.num_classes, manifest.classes))
    if names := manifest.attribute_names:
        lines.append(f"{counted(len(names), 'attribute')}: {printable(first_of(names))}")
    if manifest.embedding:
        lines.append(f"Embeddings: {manifest.embedding.size:,} {manifest.embedding.dtype} each")
    return "\n".join(lines + [f"Note: {notice}" for notice in manifest.notices])


def summarise_plan(plan: Plan, recipe: str, size: int | None) -> str:
    lines = [f"{counted(plan.samples, 'sample')}. Before any is rejected, the job would write:"]
    lines += [f"{name}: {counted(len(positions), 'record')}" for name, positions in plan.splits.items()]
    lines += [f"{count:,} filtered by {rule}" for rule, count in plan.filtered_by.items()]
    if plan.missing:
        lines.append(f"{plan.missing:,} rejected: listed in a label file, but not in the input")
    lines += [describe_classes(plan.num_classes, plan.classes), f"Recipe: {recipe or 'none'}"]
    if size is None:
        lines.append("Size: unknown, since none of the samples that were tried gave a record")
    else:
        lines.append(f"Size: about {byte_size(size)} in the default layout, without a teacher's embeddings")
    return "\n".join(lines + [f"Note: {notice}" for notice in plan.notices])


def describe_classes(count: int, names: list[str]) -> str:
    if not count:
        return "No labels"
    shown = printable(first_of(names))
    return counted(count, "class", "classes") + (f": {shown}" if shown else "")
