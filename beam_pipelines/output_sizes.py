"""Foreseeing the sizes of the stored images, for layouts that hold only one."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines.sources.base import Source
from beam_pipelines.survey import surveyed_sizes
from transforms.geometry import Size
from transforms.recipe import Recipe, size_after

_UNLIKE_SIZES = ((2003, 1499), (1201, 3001), (4099, 4099))
_SURVEYED = 128


def output_sizes(recipe: Recipe, sources: Sequence[Source]) -> list[Size]:
    """Those of some samples. The input is not read if the recipe gives one size whatever it is given."""
    results = {size_after(recipe.ops, size) for size in _UNLIKE_SIZES}
    if len(results) == 1 and (fixed := results.pop()):
        return [fixed]
    return [after for size in surveyed_sizes(sources, _SURVEYED) if (after := size_after(recipe.ops, size))]
