"""Timing whole commands that write TFRecords, and showing how they compare."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
OURS = "beam-pipelines"

Command = Sequence[str | int | Path]
Contestant = Callable[[Path], Command]
"""From an output folder, which does not exist yet, to the command that fills it."""


class BenchmarkError(Exception):
    """There is no fair figure to report."""


@dataclass(frozen=True)
class Lap:
    """One run of a command, from its start to its exit. `peak_bytes` is of its largest process."""

    seconds: float
    peak_bytes: int
    cpu_seconds: float


def module(name: str, *arguments: str | int | Path) -> Command:
    return [sys.executable, "-m", name, *arguments]


def convert(input: Path, output: Path, *flags: str | int) -> Command:
    return module(
        "beam_pipelines.convert", "--runner=DirectRunner", "--input", input, "--output", output, *flags
    )


def flag_parser(name: str, description: str | None, count: int) -> argparse.ArgumentParser:
    """The flags of a benchmark that builds its data from photos."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("folder", type=Path, help="JPEG photos, at any depth")
    parser.add_argument("--count", type=int, default=count, help="images to convert (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command (default: %(default)s)")
    parser.add_argument("--scratch", type=Path, help="where to put the data (default: the temporary folder)")
    return parser


def run_benchmark(report: Callable[[argparse.Namespace, Path], str], flags: argparse.Namespace) -> None:
    """Prints what `report` finds, given the flags and an empty folder."""
    if min(flags.count, flags.rounds) < 1:
        sys.exit("--count and --rounds must be at least 1.")
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=flags.scratch) as scratch:
            print(report(flags, Path(scratch).resolve()))
    except (BenchmarkError, OSError) as error:
        sys.exit(str(error))


def measure(command: Command, status: int = 0) -> Lap:
    words = [str(word) for word in command]
    stopwatch = [sys.executable, "-m", "benchmarks.stopwatch"]
    done = subprocess.run([*stopwatch, *words], cwd=CHECKOUT, capture_output=True, text=True)
    if done.returncode != status:
        raise BenchmarkError(f"{shlex.join(words)} failed:\n{done.stderr.strip()}")
    seconds, peak_bytes, cpu_seconds = done.stdout.split()
    return Lap(float(seconds), int(peak_bytes), float(cpu_seconds))


def race(
    contestants: Mapping[str, Contestant], output: Path, records: int, rounds: int, input: Path | None = None
) -> dict[str, list[Lap]]:
    """Runs the contestants in turn, `rounds` times over. Each must write exactly `records` records.

    Each finds `input` in the system's cache, as far as it fits, whatever the one before has pushed out.
    """
    laps: dict[str, list[Lap]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            os.sync()  # Nobody pays for writing out what came before.
            if input:
                warm(input)
            lap = measure(contestant(output))
            written = sum(map(count_records, output.glob("*.tfrecord")))
            written += sum(map(count_rows, output.glob("*.parquet")))
            written += sum(len(index.read_text().splitlines()) for index in output.glob("*.idx"))  # im2rec's
            if written != records:
                raise BenchmarkError(f"{name} wrote {written:,} records instead of {records:,}.")
            shutil.rmtree(output)
            laps[name].append(lap)
            print(f"{name}: {records:,} records in {lap.seconds:.2f} s", file=sys.stderr)
    return laps


def warm(folder: Path) -> None:
    block = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass


def count_rows(shard: Path) -> int:
    import pyarrow.parquet

    return int(pyarrow.parquet.read_metadata(shard).num_rows)


def count_records(shard: Path) -> int:
    count = 0
    with shard.open("rb") as file:
        while header := file.read(12):
            file.seek(int.from_bytes(header[:8], "little") + 4, os.SEEK_CUR)
            count += 1
        if file.tell() != shard.stat().st_size:
            raise BenchmarkError(f"{shard} ends inside a record.")
    return count


def median_seconds(laps: Sequence[Lap]) -> float:
    return statistics.median(lap.seconds for lap in laps)


def median_cpu(laps: Sequence[Lap]) -> float:
    return statistics.median(lap.cpu_seconds for lap in laps)


def table(results: Mapping[str, Sequence[Lap]]) -> str:
    """A Markdown table, with times relative to the first contestant's."""
    first = next(iter(results.values()))
    ours, our_cpu = median_seconds(first), median_cpu(first)
    rows = [["", "Median s", "Range s", "Time / ours", "CPU s", "CPU / ours", "Largest process, MB"]]
    for name, laps in results.items():
        median, times = median_seconds(laps), [lap.seconds for lap in laps]
        spread = f"{min(times):.2f} to {max(times):.2f}"
        megabytes = max(lap.peak_bytes for lap in laps) / 1e6
        cpu = [f"{median_cpu(laps):.2f}", f"{median_cpu(laps) / our_cpu:.2f}"]
        rows.append([name, f"{median:.2f}", spread, f"{median / ours:.2f}", *cpu, f"{megabytes:.0f}"])
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    """A table whose first row is its heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
