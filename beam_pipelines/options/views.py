"""Flags that store several augmented copies of each training image."""

from __future__ import annotations

from dataclasses import dataclass

from beam_pipelines.errors import UsageError
from beam_pipelines.options.flags import flag, whole_number

_MOST_VIEWS = 65_535  # The plan numbers them in 16 bits.


@dataclass(frozen=True)
class ViewOptions:
    """Views"""

    views: int = flag(
        1,
        "Copies of each training image, each augmented anew.",
        parse=whole_number(1, _MOST_VIEWS),
        metavar="N",
    )
    clean_view: bool = flag(False, "Leave the first view without random ops, as validation images are.")
    view_order: str = flag(
        "apart", "Shuffle the views of an image apart, or keep them adjacent.", choices=("apart", "adjacent")
    )

    def __post_init__(self) -> None:
        if self.clean_view and self.views == 1:
            raise UsageError("--clean_view would leave no augmented view. Add --views 2 or more.")
