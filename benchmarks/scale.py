"""How `convert` grows: ten times the samples of each source, shuffling HDF5, a huge plan, and start-up."""

from __future__ import annotations

import argparse
import functools
import resource
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import data
from benchmarks.race import (
    convert,
    flag_parser,
    markdown,
    measure,
    median_seconds,
    module,
    race,
    run_benchmark,
    table,
)

# Far fewer than the classes, runs or shards of these jobs would need if any stayed open.
OPEN_FILES = 64
ARRAY_SIDE = 32


def growth(photos: Sequence[Path], flags: argparse.Namespace, scratch: Path) -> str:
    faces = data.faces(photos)
    writers: dict[str, Callable[[int, Path], Path]] = {
        "Folder": functools.partial(data.write_folder, faces),
        "RecordIO": functools.partial(data.write_recordio, faces),
        "LMDB": functools.partial(data.write_lmdb, faces),
        "HDF5": functools.partial(data.write_hdf5, data.faces(photos, ARRAY_SIDE)),
    }
    counts = (flags.count // 10, flags.count)
    rows = [["", *(f"{count:,}, s" for count in counts), "Ratio", "Largest process, MB"]]
    for name, write in writers.items():
        laps = []
        for count in counts:
            (scratch / name).mkdir()
            job = functools.partial(convert, write(count, scratch / name / "input"))
            laps.append(race({name: job}, scratch / "out", count, flags.rounds)[name])
            shutil.rmtree(scratch / name)
        small, large = map(median_seconds, laps)
        peaks = " and ".join(f"{max(lap.peak_bytes for lap in each) / 1e6:.0f}" for each in laps)
        rows.append([name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}", peaks])
    return markdown(rows)


def shuffling(photos: Sequence[Path], flags: argparse.Namespace, scratch: Path) -> str:
    count = flags.count // 2
    path = data.write_hdf5(data.faces(photos, ARRAY_SIDE), count, scratch / "chunked.h5")
    orders = {
        "Source order": lambda output: convert(path, output, "--order", "source"),
        "Shuffled": lambda output: convert(path, output),
    }
    return f"{count:,} images in gzip chunks:\n\n{table(race(orders, scratch / 'out', count, flags.rounds))}"


def planning(photos: Sequence[Path], flags: argparse.Namespace, scratch: Path) -> str:
    """Bytes a sample are the growth of the largest process from half the samples to all."""
    images = data.faces(photos[:8], 1)
    inputs = (
        ("RecordIO", data.write_recordio, flags.planned, 20),
        ("RecordIO", data.write_recordio, flags.planned // 5, 1),
        ("Folders", data.write_folder, flags.planned // 10, 1),
    )
    rows = [["", "Scanned and planned", "s", "Largest process, MB", "Bytes a sample"]]
    for name, write, count, per_class in inputs:
        laps = []
        for size in (count // 2, count):
            path = write(images, size, scratch / "tiny", per_class)
            laps.append(measure(convert(path, scratch / "out", "--plan_only")))
            shutil.rmtree(scratch / "tiny")
        half, whole = laps
        each = (whole.peak_bytes - half.peak_bytes) / (count - count // 2)
        figures = (f"{figure:,.0f}" for figure in (whole.seconds, whole.peak_bytes / 1e6, each))
        rows.append([name, f"{count:,} records in {count // per_class:,} classes", *figures])
    return markdown(rows)


def start_up(photos: Sequence[Path], flags: argparse.Namespace, scratch: Path) -> str:
    measure(convert(photos[0], scratch / "dataset"))
    commands = {
        "--help": (["convert", "--help"], 0),
        "A mistyped flag": (["convert", "--sise=3"], 2),
        "info": (["info", str(scratch / "dataset")], 0),
    }
    rows = [["", "Median s"]]
    for name, (words, status) in commands.items():
        laps = [measure(module("beam_pipelines", *words), status) for _ in range(5)]
        rows.append([name, f"{median_seconds(laps):.2f}"])
    return markdown(rows)


PARTS = {part.__name__: part for part in (growth, shuffling, planning, start_up)}


def report(flags: argparse.Namespace, scratch: Path) -> str:
    photos, limits = data.find_photos(flags.folder), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, limits[1]))
    try:
        parts = [PARTS[name](photos, flags, scratch) for name in flags.only or PARTS]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    return "\n\n".join([f"Every process may open {OPEN_FILES} files.", *parts])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = flag_parser("scale", __doc__, count=200_000)
    parser.add_argument(
        "--planned", type=int, default=10_000_000, help="records to plan (default: %(default)s)"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run just this part")
    run_benchmark(report, parser.parse_args(arguments))


if __name__ == "__main__":
    main()
