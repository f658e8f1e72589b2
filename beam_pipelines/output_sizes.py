"""Foreseeing the sizes of the stored images, for layouts that hold only one."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines.sources.base import Source
from beam_pipelines.survey import surveyed_sizes
from transforms.errors import BadImage
from transforms.geometry import Size
from transforms.recipe import Recipe

_UNLIKE_SIZES = ((2003, 1499), (1201, 3001), (4099, 4099))
_SURVEYED = 128


def output_sizes(recipe: Recipe, sources: Sequence[Source]) -> list[Size]:
    """Those of some samples. The input is not read if the recipe gives one size whatever it is given."""
    results = {_after(recipe, size) for size in _UNLIKE_SIZES}
    fixed = len(results) == 1 and None not in results
    sizes = results if fixed else (_after(recipe, size) for size in surveyed_sizes(sources, _SURVEYED))
    return [size for size in sizes if size]


def _after(recipe: Recipe, size: Size) -> Size | None:
    """None if the recipe drops an image of that size."""
    result: Size | None = size
    try:
        for op in recipe.ops:
            result = result and op.output_size(result)
    except BadImage:
        return None
    return result
