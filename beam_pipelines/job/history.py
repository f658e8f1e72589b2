"""What a job takes over from inputs that are datasets of ours."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.job.inputs import Input
from beam_pipelines.options import Options
from beam_pipelines.options.images import ImageOptions
from beam_pipelines.sources.tfrecords.dataset import DatasetSource


def keeps_images(inputs: Sequence[Input], options: Options) -> bool:
    """Whether stored images can be copied: no flag asks for a change, and one reader reads them all."""
    datasets = _datasets(inputs)
    images = dataclasses.replace(options.images, check=ImageOptions.check)
    layouts = {options.shards.layout, *(dataset.manifest.layout for dataset in datasets)}
    if len(datasets) < len(inputs) or images != ImageOptions() or options.views.views > 1:
        return False
    return layouts == {"default"} and (len(datasets) == 1 or len(set(map(_kind_of_image, datasets))) == 1)


def refuse_views_of_views(inputs: Sequence[Input], options: Options) -> None:
    """They would share their keys and view numbers."""
    for dataset in _datasets(inputs):
        if dataset.manifest.views > 1 and options.views.views > 1:
            raise UsageError(f"{dataset.root} has views already. Leave out --views, or convert its source.")


def with_inherited(manifest: Manifest, inputs: Sequence[Input]) -> Manifest:
    """The manifest, with what the inputs agree on and this job has not made anew."""
    earlier = [dataset.manifest for dataset in _datasets(inputs)]
    views = max(each.views for each in (manifest, *earlier))
    if len(earlier) < len(inputs):
        return dataclasses.replace(manifest, views=views)
    recipes, teachers = {each.recipe for each in earlier}, {each.teacher for each in earlier}
    return dataclasses.replace(
        manifest,
        views=views,
        recipe=manifest.recipe or (recipes.pop() if len(recipes) == 1 else ""),
        teacher=teachers.pop() if manifest.embedding and len(teachers) == 1 else None,
    )


def _datasets(inputs: Sequence[Input]) -> list[DatasetSource]:
    return [found.source for found in inputs if isinstance(found.source, DatasetSource)]


def _kind_of_image(dataset: DatasetSource) -> tuple[bool, bool, bool] | None:
    """Whether the first sound record is raw, is WebP, and has alpha."""
    for partition in dataset.partitions():
        if entry := next((entry for entry in dataset.scan(partition) if not entry.fault), None):
            sample = next(dataset.read(partition, [entry]))
            return sample.format == "raw", sample.format == "webp", sample.channels == 4
    return None
