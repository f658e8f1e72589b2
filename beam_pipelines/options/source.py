"""Flags that say how an input is read."""

from __future__ import annotations

from dataclasses import dataclass

from beam_pipelines.options.flags import flag


def _axes(value: str) -> str:
    axes = str(value).upper()
    if sorted(axes) not in (sorted("NHWC"), sorted("NHW")):
        raise ValueError("expected the letters N, H, W and, for colour, C in the array's order, such as NCHW")
    return axes


@dataclass(frozen=True)
class SourceOptions:
    """Reading the input"""

    input_format: str = flag(
        "auto", "The input's format, where detection by content is wrong.", metavar="FORMAT"
    )
    image_dataset: str | None = flag(
        None, "The HDF5 dataset that holds the images: a path, a name or a pattern.", metavar="NAME"
    )
    label_dataset: str | None = flag(
        None, "The HDF5 dataset that holds the labels: a path, a name or a pattern.", metavar="NAME"
    )
    axes: str | None = flag(
        None, "The axis order of an image array, such as NHWC, NCHW or NHW.", parse=_axes, metavar="ORDER"
    )
    stored_labels: str = flag(
        "auto",
        "Whether the numbers stored with RecordIO and HDF5 images are classes, or only attributes.",
        choices=("auto", "classes", "attributes"),
    )
