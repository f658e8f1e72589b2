"""From the flags to what happens to each image."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from beam_pipelines.job.history import datasets
from beam_pipelines.job.inputs import Input
from beam_pipelines.job.survey import survey
from beam_pipelines.options import Options
from beam_pipelines.questions import choice, question
from beam_pipelines.sources.arrays.pixel_range import range_question
from beam_pipelines.sources.arrays.source import ArraySource
from beam_pipelines.wording import printable
from transforms.decoding import Decoding, check_pixel_limit, read_header
from transforms.encoding import Encoding
from transforms.errors import BadImage
from transforms.formats.levels import Scale
from transforms.formats.pillow import deep_levels
from transforms.recipe import Recipe
from transforms.steps import image_steps

_FILES = 32
_FLOAT_WHITES = (1, 255)
_MOST_LEVELS = 50_000_000
"""So many take about a second to decode, after which no further file is."""


def image_settings(options: Options) -> tuple[Recipe, Decoding, Encoding]:
    """Raises SetupError."""
    images = options.images
    size = f"center_crop|resize({images.size})" if images.size else ""
    decoding = Decoding(
        channels=images.channels,
        background=images.background,
        main_image=images.main_image,
        srgb=images.srgb,
        pixel_range=options.source.pixel_range,
    )
    if images.max_pixels:
        decoding = dataclasses.replace(decoding, max_pixels=images.max_pixels)
    encoding = Encoding(images.encoding, images.quality, images.check, keep_metadata=images.keep_metadata)
    image_steps(Recipe.parse(""), decoding, encoding)  # Refuses an encoding that cannot hold the channels.
    text = "|".join(filter(None, (images.ops.strip(), size)))
    return Recipe.parse(text, mask_fill=images.mask_fill, min_visible=images.min_visible), decoding, encoding


def settle_decoding(decoding: Decoding, inputs: Sequence[Input]) -> tuple[Decoding, tuple[str, ...]]:
    """The decoding that a few of the files call for, and notices. Asks if pages or levels would be lost.

    A file that is not among these few, and would lose them, becomes a reject.
    """
    faults: dict[int, list[str]] = {white: [] for white in _FLOAT_WHITES}
    ends, decoded = list[float](), 0
    for key, data in _some_files(inputs):
        with contextlib.suppress(BadImage):
            header = read_header(data)
            if header.further and not decoding.main_image:
                raise question(
                    printable(f"{key} is a TIFF with {header.further}, which would be lost."),
                    [choice("--main_image", gives="the grey or colour of each first page, and nothing else")],
                )
            if header.format == "jpeg" or header.ordinary_channels or decoded > _MOST_LEVELS:
                continue
            check_pixel_limit(header.size, decoding.max_pixels)
            if levels := deep_levels(data, header.format):
                ends += levels.span()
                decoded += levels.values.size
                for white, found in faults.items():
                    if fault := Scale(decoding.pixel_range, white).fault(levels):
                        found.append(printable(f"{key} has more than 8 bits, and its {fault}."))
    white = min(faults, key=lambda white: len(faults[white]))
    if faults[white]:
        raise range_question(faults[white][0], min(ends), max(ends))
    notices = [f"Took the files of floats to range from 0 to {white}."] if white != 1 else []
    is_heeded = ends or any("pixel_range" in found.source.heeded_flags for found in inputs)
    if decoding.pixel_range and not is_heeded:
        notices.append("--pixel_range had no effect on the files that were looked at: they have 8 bits.")
    return dataclasses.replace(decoding, float_white=white), tuple(notices)


def _some_files(inputs: Sequence[Input]) -> Iterator[tuple[str, bytes]]:
    """Keys and bytes, but not from our own datasets, arrays of numbers, or a user's own source."""
    sources = [
        found.source
        for found in inputs
        if not (found.from_python or datasets([found]))
        and not (isinstance(found.source, ArraySource) and found.source.has_only_numbers)
    ]
    # If reading fails, the job will meet the same error, and report it with its work kept.
    with contextlib.suppress(OSError):
        for sample in survey(sources, _FILES, briefly=True):
            if sample.data and sample.format not in ("raw", "float32"):
                yield sample.key, sample.data
