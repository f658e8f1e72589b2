"""Choosing a side, where an input holds each image at several."""

from __future__ import annotations

from collections.abc import Sequence

from beam_pipelines.options.source import SourceOptions
from beam_pipelines.questions import choice, question


def chosen_side(place: str, sides: Sequence[int], options: SourceOptions) -> int:
    """`sides` are in ascending order."""
    if (side := options.resolution or sides[-1]) not in sides:
        problem = f"--resolution {side}: {place} has {', '.join(map(str, sides))}."
        raise question(problem, [choice("--resolution", other) for other in sides])
    return side
