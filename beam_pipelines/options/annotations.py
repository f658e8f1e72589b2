"""Flags that say where boxes, masks and keypoints come from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from beam_pipelines.errors import UsageError
from beam_pipelines.options.flags import flag
from beam_pipelines.options.labels import NONE
from beam_pipelines.options.run import GivenInput, parse_path


def _path_or_none(value: Any) -> str:
    return NONE if value == NONE else parse_path(value)


def _masks(value: Any) -> tuple[str | None, str]:
    if value == NONE:
        return None, NONE
    given = GivenInput.parse(value)
    return given.split, parse_path(given.source)


@dataclass(frozen=True)
class AnnotationOptions:
    """Boxes, masks and keypoints"""

    annotations: tuple[str, ...] = flag(
        (),
        "A COCO file, a folder of VOC's XML, a YOLO .yaml, a table with a row for each box, or none. "
        "Repeatable (default: those in the input's usual places).",
        parse=_path_or_none,
        metavar="PATH",
        repeat=True,
    )
    masks: tuple[tuple[str | None, str], ...] = flag(
        (),
        "A folder of masks of class ids, named like their images, or none. Repeatable "
        "(default: those in the input's usual places).",
        parse=_masks,
        spell=lambda masks: "=".join(filter(None, masks)),
        metavar="[SPLIT=]DIR",
        repeat=True,
    )
    instance_masks: bool = flag(False, "Store a mask for each object, from its outline.")

    def __post_init__(self) -> None:
        for name, paths in (("annotations", self.annotations), ("masks", [path for _, path in self.masks])):
            if NONE in paths and len(paths) > 1:
                raise UsageError(f"--{name} none contradicts the other --{name}. Give only one of them.")
        if self.instance_masks and NONE in self.annotations:
            raise UsageError("--instance_masks and --annotations none contradict each other. Give only one.")
