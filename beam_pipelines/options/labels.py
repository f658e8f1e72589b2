"""Flags that say where labels come from."""

from __future__ import annotations

from dataclasses import dataclass

from beam_pipelines.options.flags import flag, whole_number


@dataclass(frozen=True)
class LabelOptions:
    """Labels"""

    no_labels: bool = flag(False, "Write no labels.")
    label_depth: int | None = flag(
        None, "Name a class after only the first N folders of its path.", parse=whole_number(1), metavar="N"
    )
    overlapping_labels: str | None = flag(
        None,
        "When several inputs use the same integer labels: they mean the same classes (merge), or each "
        "input's follow those of the one before (offset).",
        choices=("merge", "offset"),
    )
