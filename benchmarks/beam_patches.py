"""Times a job of five images with and without each of our changes to Beam that only save time."""

from __future__ import annotations

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Sequence
from unittest import mock

import numpy as np

from beam_pipelines import convert_dataset, from_arrays

_PATCHES = {
    "With both": None,
    "Without cached views of the options": "_remembering_views",
    "Without cached signatures": "_remembering_methods",
}


def _seconds(patch: str | None) -> tuple[float, float]:
    """On the CPU, and on the clock."""
    source = from_arrays(np.zeros((5, 8, 8, 3), np.uint8))
    undone = mock.patch(f"beam_pipelines.runners.patches.{patch}", lambda original: original)
    with undone if patch else contextlib.nullcontext(), tempfile.TemporaryDirectory() as output:
        cpu, clock = time.process_time(), time.perf_counter()
        convert_dataset(source, output, size=4, beam_args=["--direct_num_workers=1"])
        return time.process_time() - cpu, time.perf_counter() - clock


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.beam_patches", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    count = parser.parse_args(arguments).rounds
    _seconds(None)  # The first job imports Beam.
    rounds = [[_seconds(patch) for patch in _PATCHES.values()] for _ in range(count)]
    print("| Job | CPU s | s |\n|---|--:|--:|")
    for name, times in zip(_PATCHES, zip(*rounds, strict=True), strict=True):
        cpu, clock = map(statistics.median, zip(*times, strict=True))
        print(f"| {name} | {cpu:.2f} | {clock:.2f} |")


if __name__ == "__main__":
    main()
