"""What it costs to look for copies: a job that splits files without any, against one that does not look."""

from __future__ import annotations

import argparse
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.data import faces, find_photos, write_folder
from benchmarks.race import Command, Contestant, convert, flag_parser, race, run_benchmark, table

_SIDE = 64
_FLAGS = ("--split", "validation=0.1")
_BLIND = "benchmarks.baselines.without_families"


def report(flags: argparse.Namespace, scratch: Path) -> str:
    """The files are small, and nearly each shares its size with another. That is the costliest case."""
    photos = [Image.open(io.BytesIO(face)) for face in faces(find_photos(flags.folder), _SIDE)]
    distinct = [_numbered(np.array(photos[n % len(photos)]), n) for n in range(flags.count)]
    data = write_folder(distinct, flags.count, scratch / "files")

    def without_looking(output: Path) -> Command:
        return [
            word if word != "beam_pipelines.convert" else _BLIND for word in convert(data, output, *_FLAGS)
        ]

    jobs: dict[str, Contestant] = {
        "Without looking for copies": without_looking,
        "beam-pipelines": lambda output: convert(data, output, *_FLAGS),
    }
    return table(race(jobs, scratch / "out", flags.count, flags.rounds, data))


def _numbered(pixels: np.ndarray, number: int) -> bytes:
    """A JPEG whose first row spells `number` in black and white."""
    pixels[0, :32] = 255 * (number >> np.arange(32) & 1)[:, None]
    return simplejpeg.encode_jpeg(pixels, 90)


def main(arguments: Sequence[str] | None = None) -> None:
    run_benchmark(report, flag_parser("splitting", __doc__, count=100_000).parse_args(arguments))


if __name__ == "__main__":
    main()
