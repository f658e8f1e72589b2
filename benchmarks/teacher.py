"""Compares a teacher job with its model alone, on 112 x 112 JPEGs in a RecordIO file. Start-up is left out.

On the CPU the job should reach 85% of the model's own throughput; on a large GPU, 25,000 images a second.
"""

from __future__ import annotations

import argparse
import io
import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from beam_pipelines.runners.cpus import allotted_cpus
from benchmarks.race import CHECKOUT, BenchmarkError, count_records, module
from benchmarks.teacher_laps import SIDE, Lap

_RECORDIO_MAGIC = 0xCED7230A
_DISTINCT_IMAGES = 256
_NAMES = {
    "job": "beam-pipelines, written to shards",
    "alone": "The model alone",
    "plain": "Pillow and a float32 model in a loop",
}


def face_sized_jpegs() -> list[bytes]:
    """Smooth colours with grain, which compress about as aligned faces do."""
    generator, files = np.random.default_rng(0), []
    for _ in range(_DISTINCT_IMAGES):
        coarse = Image.fromarray(generator.integers(0, 256, (9, 9, 3), np.uint8))
        smooth = np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
        pixels = smooth + generator.normal(0, 4, (SIDE, SIDE, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=95)
        files.append(file.getvalue())
    return files


def write_recordio(path: Path, images: Sequence[bytes], count: int) -> None:
    with path.open("wb") as records, path.with_suffix(".idx").open("w") as index:
        for number in range(count):
            payload = struct.pack("<IfQQ", 0, number // 50, number, 0) + images[number % len(images)]
            index.write(f"{number}\t{records.tell()}\n")
            records.write(
                struct.pack("<II", _RECORDIO_MAGIC, len(payload)) + payload + bytes(-len(payload) % 4)
            )


def images_a_second(name: str, lap: Lap) -> float:
    """Each lap has a process of its own, so that none inherits a framework or a GPU from another."""
    command = [str(word) for word in module("benchmarks.teacher_laps", name, json.dumps(vars(lap)))]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{_NAMES[name]} failed:\n{done.stderr.strip()}")
    return float(done.stdout.split()[-1])


def compare(lap: Lap, count: int, names: Sequence[str]) -> dict[str, float]:
    folder = Path(lap.folder)
    images = face_sized_jpegs()
    write_recordio(folder / "train.rec", images, count)
    (folder / "face.jpg").write_bytes(images[0])
    rates = {name: images_a_second(name, lap) for name in names}
    if (written := sum(map(count_records, (folder / "out").glob("*.tfrecord")))) != count:
        raise BenchmarkError(f"The job wrote {written:,} records instead of {count:,}.")
    return rates


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="float16, large batches, and the plain loop too")
    parser.add_argument("--device", help="default: cpu, or cuda with --gpu")
    parser.add_argument("--model", default="resnet50.a1_in1k", help="a timm model")
    parser.add_argument("--count", type=int, help="images (default: 500 a CPU, or 1,000,000 with --gpu)")
    parser.add_argument("--batch_size", type=int, help="default: 16, or 512 with --gpu")
    parser.add_argument("--workers", type=int, default=allotted_cpus())
    parser.add_argument("--seconds", type=float, default=8, help="how long each loop is timed")
    given = parser.parse_args(arguments)
    device, count, batch_size = ("cuda", 1_000_000, 512) if given.gpu else ("cpu", 500 * allotted_cpus(), 16)
    with tempfile.TemporaryDirectory() as folder:
        settings = given.model, given.device or device, given.gpu, given.batch_size or batch_size
        lap = Lap(folder, *settings, given.workers, given.seconds)
        try:
            rates = compare(lap, given.count or count, list(_NAMES)[: 3 if given.gpu else 2])
        except BenchmarkError as error:
            sys.exit(f"error: {error}")
    print(f"{lap.model} on {lap.device}, {lap.workers} workers, batches of {lap.batch_size}\n")
    print("| | Images a second | Of the model alone |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {_NAMES[name]} | {rate:,.1f} | {rate / rates['alone']:.0%} |")


if __name__ == "__main__":
    main()
