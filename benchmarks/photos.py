"""Races `convert` against Pillow and OpenCV pool scripts: photos to shuffled shards of 256 x 256 JPEGs."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import math
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import beam_pipelines
from beam_pipelines.runners.cpus import allotted_cpus
from benchmarks.baselines.pillow_pool import square
from benchmarks.race import BenchmarkError, Command, measure, median_seconds, module, race, table

SIZE = 256
SMALL_JOB = 100
MOST_PHOTOS_COMPARED = 500
OURS = "beam-pipelines"


def convert(data: Path, output: Path, *flags: str) -> Command:
    job = "--runner=DirectRunner", "--input", data, "--output", output, "--size", SIZE
    return module("beam_pipelines.convert", *job, *flags)


def script(name: str, data: Path, output: Path) -> Command:
    return module(f"benchmarks.baselines.{name}", data, output, "--size", SIZE, "--workers", allotted_cpus())


def find_photos(folder: Path) -> list[Path]:
    """The JPEGs below `folder`, in a fixed random order, so that the first few are a fair sample."""
    photos = sorted(
        path
        for path in folder.resolve().rglob("[!.]*")
        if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file()
    )
    if not photos:
        raise BenchmarkError(f"There are no JPEG files in {folder}. Name a folder of photos.")
    random.Random(0).shuffle(photos)
    return photos


def repeat(photos: Sequence[Path], count: int, data: Path) -> Path:
    """Fills `data` with class folders holding `count` copies. Links would share the system's cache."""
    for number, photo in enumerate(itertools.islice(itertools.cycle(photos), count)):
        folder = data / f"class_{photo.parent.name}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo, folder / f"{number:08}.jpg")
    return data


def psnr(one: np.ndarray, other: np.ndarray) -> float:
    error = np.mean((one.astype(np.float64) - other) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def psnr_against_pillow(data: Path, output: Path) -> list[float]:
    """For each photo, how near our pixels before encoding are to Pillow's Lanczos, in decibels."""
    measure(convert(data, output, "--encoding", "raw"))
    scores = []
    for record in beam_pipelines.open_dataset(str(output)):
        with Image.open(data / record.key) as image:
            scores.append(psnr(record.pixels(), np.asarray(square(ImageOps.exif_transpose(image), SIZE))))
    return scores


def report(photos: Sequence[Path], count: int, rounds: int, scratch: Path) -> str:
    data = repeat(photos, min(len(photos), count, MOST_PHOTOS_COMPARED), scratch / "distinct")
    scores = psnr_against_pillow(data, scratch / "raw")

    data = repeat(photos, SMALL_JOB, scratch / "small")
    small = race({OURS: functools.partial(convert, data)}, scratch / "out", SMALL_JOB, rounds)

    data = repeat(photos, count, scratch / "photos")
    contestants = {
        OURS: functools.partial(convert, data),
        "Pillow Lanczos pool": functools.partial(script, "pillow_pool", data),
        "OpenCV area pool": functools.partial(script, "opencv_pool", data),
    }
    results = race(contestants, scratch / "out", count, rounds)
    return (
        f"{count:,} photos ({min(count, len(photos)):,} distinct) to {SIZE} x {SIZE} JPEG. "
        f"CPUs: {allotted_cpus()}. Rounds: {rounds}.\n\n{table(results)}\n\n"
        f"PSNR against Pillow's Lanczos before encoding, over {len(scores)} photos: "
        f"median {statistics.median(scores):.1f} dB, lowest {min(scores):.1f} dB.\n"
        f"A job of {SMALL_JOB} photos: {median_seconds(small[OURS]):.2f} s."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.photos", description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photos, at any depth")
    parser.add_argument("--count", type=int, default=30_000, help="photos to convert (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command (default: %(default)s)")
    parser.add_argument("--scratch", type=Path, help="where to put the data (default: the temporary folder)")
    flags = parser.parse_args(arguments)
    if min(flags.count, flags.rounds) < 1:
        parser.error("--count and --rounds must be at least 1.")
    if not importlib.util.find_spec("cv2"):
        parser.error("One script needs OpenCV: pip install opencv-python-headless")
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=flags.scratch) as scratch:
            print(report(find_photos(flags.folder), flags.count, flags.rounds, Path(scratch).resolve()))
    except (BenchmarkError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
