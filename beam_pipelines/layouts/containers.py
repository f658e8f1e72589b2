"""NPY and zip files, written front to back and the same each time, and names that libraries accept."""

from __future__ import annotations

import io
import re
import zipfile
from typing import IO, cast

import numpy as np

from beam_pipelines.errors import UsageError
from beam_pipelines.format.column import Column
from beam_pipelines.format.manifest import Manifest
from beam_pipelines.format.staging import StagedFile

MASKS = (Column("mask", "bytes"), Column("objects/mask", "bytes", (-1,)))
"""The columns that libraries are given as images."""


def npy_header(dtype: str, *shape: int) -> bytes:
    """What comes before the rows of an array."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


def create_zip(file: StagedFile) -> zipfile.ZipFile:
    """Members are not compressed, so a catalogue can point into them."""
    return zipfile.ZipFile(cast(IO[bytes], file), "w", zipfile.ZIP_STORED)


def create_member(archive: zipfile.ZipFile, name: str, *, large: bool = False) -> IO[bytes]:
    """A member without a time. Only a `large` one may pass 2 GiB."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    return archive.open(member, "w", force_zip64=large)


def plain_split_name(split: str) -> str:
    """TFDS and Hugging Face read other characters as slicing, and `all` as every split."""
    return "all_" if split == "all" else re.sub(r"\W", "_", split)


def require_distinct_splits(manifest: Manifest, reader: str) -> None:
    if len(set(map(plain_split_name, manifest.splits))) < len(manifest.splits):
        raise UsageError(
            f"{reader} cannot tell the splits {', '.join(manifest.splits)} apart. "
            "Name them with letters and digits, as in --input NAME=PATH."
        )
