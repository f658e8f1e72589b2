"""What it costs to look for copies: a job that splits files without any, against one that does not look."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data import faces, find_photos, write_folder
from benchmarks.race import Command, Contestant, convert, flag_parser, race, run_benchmark, table

_FLAGS = ("--split", "validation=0.1")
_BLIND = "benchmarks.baselines.without_families"


def report(flags: argparse.Namespace, scratch: Path) -> str:
    """Nearly every file shares its size with another, which is the costliest case."""
    images = faces(find_photos(flags.folder))
    # The last coded bytes of each file differ, as those of different photos do.
    distinct = [images[n % len(images)][:-2] + b"%07d\xff\xd9" % n for n in range(flags.count)]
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


def main(arguments: Sequence[str] | None = None) -> None:
    run_benchmark(report, flag_parser("splitting", __doc__, count=100_000).parse_args(arguments))


if __name__ == "__main__":
    main()
