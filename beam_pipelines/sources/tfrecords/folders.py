"""Folders whose files belong together: our own datasets, TFDS's, StyleGAN's and gansformer's."""

from __future__ import annotations

import re

from beam_pipelines import storage
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.base import Source
from beam_pipelines.sources.tfrecords.dataset import DatasetSource, own_manifest
from beam_pipelines.sources.tfrecords.stylegan import LEVEL_NAME, StyleGanSource
from beam_pipelines.sources.tfrecords.tfds import TfdsSource, is_tfds
from beam_pipelines.sources.trainers.png_pyramid import PngPyramidSource, pyramid_sides
from beam_pipelines.storage.tree import Tree

_GLANCE = 32
_VERSION = re.compile(r"\d+\.\d+\.\d+")


def open_folder(path: str, options: SourceOptions) -> Source | None:
    """The source that the folder is as a whole, if any. Saying no takes a few look-ups, however large it is.

    Raises UsageError for a folder of a known kind that cannot be used.
    """
    if manifest := own_manifest(path):
        return DatasetSource(path, manifest)
    if is_tfds(path):
        return TfdsSource(path, options)
    nodes = Tree(path).children(limit=_GLANCE)
    names = [node.path for node in nodes]
    if len(nodes) < _GLANCE and (sides := pyramid_sides(path, nodes)):
        return PngPyramidSource(path, sides, options)
    if any(map(LEVEL_NAME.fullmatch, names)):
        return StyleGanSource(path, options)
    versions = sorted(filter(_VERSION.fullmatch, names), key=lambda name: [*map(int, name.split("."))])
    if versions and is_tfds(newest := storage.join(path, versions[-1])):
        source = TfdsSource(newest, options)
        source.notices = [f"Reading {newest}.", *source.notices]
        return source
    return None
