"""Storing a file's own bytes: checked, and without what they tell about their maker."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any

from transforms.annotations import MASK, OBJECT_MASKS
from transforms.bands import RAW_TYPES
from transforms.decoding import Decoding, FilePicture, read_header
from transforms.encoding import Encoding
from transforms.formats import jpeg, png
from transforms.formats.header import Header
from transforms.paired import PairedImage
from transforms.sample import Sample

_ANY_SIZE = Decoding(max_pixels=sys.maxsize)


def kept(data: bytes, header: Header, encoding: Encoding) -> bytes:
    """The bytes to store for a file, which are `data` itself if nothing is removed. Raises BadImage."""
    bare, is_suspect = data, False
    if header.format == "jpeg":
        bare, is_suspect = jpeg.stripped(data, header)
    elif header.format == "png":
        bare = png.stripped(data)
    result = data if encoding.keep_metadata else bare
    must_decode = is_suspect or encoding.check == "decode"
    if must_decode and not (header.format == "jpeg" and jpeg.decodes_quietly(result)):
        FilePicture(result, _ANY_SIZE).pixels()
    return result


def keep_plain_jpegs(
    samples: list[Sample], decoding: Decoding, encoding: Encoding, announce: Callable[[Sample], object]
) -> list[bool]:
    """Finishes in place those that are sound JPEGs to be stored as they are, and gives a mask of them.

    EncodeStep would give the same, but takes several times as long over a small file. `announce` is told
    of each sample before it is decoded.
    """
    if encoding.format != "auto" or encoding.copies_records or decoding.bands or decoding.dtype:
        return [False] * len(samples)
    files = [
        each.data
        if type(each.data) is bytes
        and each.format not in RAW_TYPES
        and not (each.drop or (each.columns and _has_images(each)))
        else b""
        for each in samples
    ]

    def decodes(sample: Sample, file: bytes) -> bool:
        announce(sample)
        return jpeg.decodes_quietly(file)

    try:
        shapes = jpeg.plain_shapes(files)
        fit = {
            s for s in set(shapes) if s and 0 < s[0] * s[1] <= decoding.max_pixels and decoding.can_keep(s[2])
        }
        are_plain = list(map(fit.__contains__, shapes))
        if encoding.check == "decode":
            are_plain = [
                is_plain and decodes(sample, file)
                for sample, file, is_plain in zip(samples, files, are_plain, strict=True)
            ]
    except MemoryError:  # EncodeStep finds which one is to blame.
        return [False] * len(samples)
    for sample, shape in itertools.compress(zip(samples, shapes, strict=True), are_plain):
        sample.format, sample.picture = "jpeg", None
        sample.height, sample.width, sample.channels = shape  # type: ignore[misc]
    return are_plain


def _has_images(sample: Sample) -> bool:
    """Whether it has masks or paired images, which have to be made fit to store too."""
    columns = sample.columns
    return (
        MASK in columns
        or OBJECT_MASKS in columns
        or any(isinstance(v, PairedImage) for v in columns.values())
    )


def copied(data: bytes, format: str, encoding: Encoding) -> bytes:
    """The same for the image of a record, which may have been stored unchecked or with its metadata."""
    return data if format in RAW_TYPES else kept(data, read_header(data), encoding)


def without_metadata(columns: dict[str, Any]) -> dict[str, Any]:
    """A sample's columns, whose masks may be its source's own files. Clean ones are not copied."""
    if MASK in columns and (mask := _bare_mask(columns[MASK])) is not columns[MASK]:
        columns = columns | {MASK: mask}
    masks = columns.get(OBJECT_MASKS)
    if isinstance(masks, list) and (bare := [_bare_mask(mask) for mask in masks]) != masks:
        columns = columns | {OBJECT_MASKS: bare}
    return columns


def _bare_mask(mask: Any) -> Any:
    return png.stripped(mask) if isinstance(mask, bytes) and mask.startswith(png.SIGNATURE) else mask
