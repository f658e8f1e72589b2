"""Foreseeing the sizes of the stored images, for layouts that hold only one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from beam_pipelines.sources.base import Source
from beam_pipelines.survey import survey
from transforms.decoding import upright_size
from transforms.errors import BadImage
from transforms.geometry import Size
from transforms.recipe import Recipe

_UNLIKE_SIZES = ((2003, 1499), (1201, 3001), (4099, 4099))
_SURVEYED = 128


def output_sizes(recipe: Recipe, sources: Sequence[Source]) -> list[Size]:
    """Those of some samples. The input is not read if the recipe gives one size whatever it is given."""
    results = {_after(recipe, size) for size in _UNLIKE_SIZES}
    sizes = results if len(results) == 1 and None not in results else _surveyed(recipe, sources)
    return [size for size in sizes if size]


def _surveyed(recipe: Recipe, sources: Sequence[Source]) -> Iterator[Size | None]:
    for sample in survey(sources, _SURVEYED):
        if sample.data is None or sample.format == "raw":
            yield _after(recipe, sample.picture.size if sample.picture else (sample.width, sample.height))
        else:
            with contextlib.suppress(BadImage):
                yield _after(recipe, upright_size(sample.data))


def _after(recipe: Recipe, size: Size) -> Size | None:
    """None if the recipe drops an image of that size."""
    result: Size | None = size
    try:
        for op in recipe.ops:
            result = result and op.output_size(result)
    except BadImage:
        return None
    return result
