"""Races `convert` against Pillow and OpenCV pool scripts: photos to shuffled shards of 256 x 256 JPEGs."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import math
import shutil
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import beam_pipelines
from beam_pipelines.runners.cpus import allotted_cpus
from benchmarks.baselines.pillow_pool import square
from benchmarks.data import find_photos, like_imagenet, mosaics
from benchmarks.race import OURS, Command, flag_parser, measure, median_seconds, race, run_benchmark, table
from benchmarks.race import convert as any_convert

SIZE = 256
SMALL_JOB = 100
MOST_PHOTOS_COMPARED = 500


def convert(data: Path, output: Path, *flags: str) -> Command:
    return any_convert(data, output, "--size", SIZE, *flags)


def script(name: str, data: Path, output: Path, python: str = sys.executable) -> Command:
    return [
        python,
        "-m",
        f"benchmarks.baselines.{name}",
        data,
        output,
        "--size",
        SIZE,
        "--workers",
        allotted_cpus(),
    ]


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


def report(flags: argparse.Namespace, scratch: Path) -> str:
    photos, count, rounds = find_photos(flags.folder), flags.count, flags.rounds
    if flags.megapixels:
        photos = mosaics(photos, flags.megapixels, scratch / "mosaics")
    elif not flags.as_they_are:
        photos = like_imagenet(photos, scratch / "made", min(count, 128))
    data = repeat(photos, min(len(photos), count, MOST_PHOTOS_COMPARED), scratch / "distinct")
    scores = psnr_against_pillow(data, scratch / "raw")

    data = repeat(photos, SMALL_JOB, scratch / "small")
    small = race({OURS: functools.partial(convert, data)}, scratch / "out", SMALL_JOB, rounds)

    data = repeat(photos, count, scratch / "photos")
    contestants = {
        OURS: functools.partial(convert, data),
        "Pillow Lanczos pool": functools.partial(script, "pillow_pool", data),
        "OpenCV area pool": functools.partial(script, "opencv_pool", data),
        "Decode and encode alone": functools.partial(script, "decode_pool", data),
    }
    if flags.datasets:
        contestants["Hugging Face datasets"] = functools.partial(script, "hub_datasets", data)
    if flags.tf_data:
        contestants["tf.data Lanczos"] = functools.partial(script, "tf_data", data)
    if flags.mxnet_python:
        contestants["MXNet im2rec"] = functools.partial(script, "im2rec", data, python=flags.mxnet_python)
    results = race(contestants, scratch / "out", count, rounds, data)
    kilobytes = statistics.mean(photo.stat().st_size for photo in photos) / 1000
    return (
        f"{count:,} photos ({min(count, len(photos)):,} distinct, {kilobytes:.0f} KB) "
        f"to {SIZE} x {SIZE} JPEG. "
        f"CPUs: {allotted_cpus()}. Rounds: {rounds}.\n\n{table(results)}\n\n"
        f"PSNR against Pillow's Lanczos before encoding, over {len(scores)} photos: "
        f"median {statistics.median(scores):.1f} dB, lowest {min(scores):.1f} dB.\n"
        f"A job of {SMALL_JOB} photos: {median_seconds(small[OURS]):.2f} s."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = flag_parser("photos", __doc__, count=30_000)
    parser.add_argument("--megapixels", type=float, help="tile the photos into ones of this size")
    parser.add_argument("--as_they_are", action="store_true", help="do not make them like ImageNet's")
    parser.add_argument("--datasets", action="store_true", help="race Hugging Face's datasets too")
    parser.add_argument("--tf_data", action="store_true", help="race a tf.data script too")
    parser.add_argument("--mxnet_python", help="race im2rec too, in this interpreter with MXNet and OpenCV")
    flags = parser.parse_args(arguments)
    if not importlib.util.find_spec("cv2"):
        parser.error("One script needs OpenCV: pip install opencv-python-headless")
    run_benchmark(report, flags)


if __name__ == "__main__":
    main()
