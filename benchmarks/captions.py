"""The time and memory that captions cost: tiny images alone, and with a table of 200 bytes for each."""

from __future__ import annotations

import argparse
import functools
import json
import random
from collections.abc import Sequence
from pathlib import Path

from benchmarks import data
from benchmarks.race import Command, convert, flag_parser, race, run_benchmark, table

CAPTION_BYTES = 200
TABLES = {"none": "No captions", "csv": "Captions in CSV", "jsonl": "Captions in JSON lines"}


def write_captions(count: int, path: Path) -> None:
    """In a random order, which is the worst for the join."""
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write("key,caption\n")
        for key in random.Random(0).sample(range(count), count):
            caption = (f"photo {key} shows " * CAPTION_BYTES)[: CAPTION_BYTES - 1] + "."
            row = (
                f"{key},{caption}" if path.suffix == ".csv" else json.dumps({"key": key, "caption": caption})
            )
            file.write(row + "\n")


def report(flags: argparse.Namespace, scratch: Path) -> str:
    images = data.faces(data.find_photos(flags.folder)[:8], 1)
    input = data.write_recordio(images, flags.count, scratch / "input")

    def job(kind: str, output: Path) -> Command:
        return convert(
            input, output, *(() if kind == "none" else ("--label_file", str(scratch / f"t.{kind}")))
        )

    kinds = flags.only or TABLES
    for kind in set(kinds) - {"none"}:
        write_captions(flags.count, scratch / f"t.{kind}")
    jobs = {TABLES[kind]: functools.partial(job, kind) for kind in kinds}
    return table(race(jobs, scratch / "out", flags.count, flags.rounds, input.parent))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = flag_parser("captions", __doc__, count=1_000_000)
    parser.add_argument("--only", action="append", choices=TABLES, help="run just this job")
    run_benchmark(report, parser.parse_args(arguments))


if __name__ == "__main__":
    main()
