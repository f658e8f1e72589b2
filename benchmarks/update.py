"""Times `--update` after 1% more photos have come, against the whole job."""

from __future__ import annotations

import argparse
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data import find_photos, like_imagenet
from benchmarks.photos import convert, repeat
from benchmarks.race import Command, Contestant, flag_parser, measure, race, run_benchmark, table


def report(flags: argparse.Namespace, scratch: Path) -> str:
    photos = like_imagenet(find_photos(flags.folder), scratch / "made", min(flags.count, 128))
    data, added = repeat(photos, flags.count, scratch / "photos"), -(-flags.count // 100)
    measure(convert(data, scratch / "earlier"))
    repeat(photos, added, scratch / "more")
    for folder in (scratch / "more").iterdir():
        for photo in folder.iterdir():
            photo.rename(data / folder.name / f"new_{photo.name}")

    def update(output: Path) -> Command:
        shutil.copytree(scratch / "earlier", output)
        return convert(data, output, "--update")

    jobs: dict[str, Contestant] = {"The update": update, "The whole job": functools.partial(convert, data)}
    results = race(jobs, scratch / "out", flags.count + added, flags.rounds, data)
    return f"{added:,} photos added to {flags.count:,}.\n\n{table(results)}"


def main(arguments: Sequence[str] | None = None) -> None:
    run_benchmark(report, flag_parser("update", __doc__, count=30_000).parse_args(arguments))


if __name__ == "__main__":
    main()
