"""Holding all images to one shape. The job checks a few before any work, then each as it is converted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from beam_pipelines.errors import UsageError
from beam_pipelines.layouts.rules import Rules

Size = tuple[int, int]

_MOST_ODD = 0.1
"""Up to this share of images with another size are taken for strays, and become rejects."""


def size_fault(rules: Rules, size: Size, usual: Size | None) -> str | None:
    """What the layout needs that an image of `size` is not."""
    width, height = size
    if rules.power_of_two and (width != height or width < 4 or width & (width - 1)):
        return "squares whose side is a power of two, 4 or more"
    return f"one size, here {usual[0]}x{usual[1]}" if usual and size != usual else None


def usual_size(layout: str, rules: Rules, sizes: Sequence[Size]) -> Size | None:
    """The size of the dataset, judged by some of its images after the recipe. Raises UsageError."""
    if not sizes:
        return None
    usual = Counter(sizes).most_common(1)[0][0]
    odd = [size for size in sizes if size_fault(rules, size, usual)]
    if len(odd) > _MOST_ODD * len(sizes):
        side = 1 << max(min(usual).bit_length() - 1, 2) if rules.power_of_two else min(usual)
        raise UsageError(
            f"--layout {layout} needs {size_fault(rules, odd[0], usual)}, but some images would be "
            f"{odd[0][0]}x{odd[0][1]}. Add or change --size, as in --size {side}."
        )
    return usual
