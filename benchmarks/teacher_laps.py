"""The contestants of `benchmarks.teacher`. Each gives its images a second, once it is loaded and warm."""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from beam_pipelines.runners.cpus import allotted_cpus

SIDE = 112


@dataclass(frozen=True)
class Lap:
    folder: str
    model: str
    device: str
    half: bool
    batch_size: int
    workers: int
    seconds: float


class NoteWarm:
    """A step that notes when its worker has finished the first batch, and so its loading and warm-up."""

    def __init__(self, lap: Lap) -> None:
        self.lap, self.seen = lap, 0

    def __call__(self, sample: Any) -> Any:
        self.seen += 1
        if self.seen == self.lap.batch_size + 1:
            Path(self.lap.folder, f"warm-{os.getpid()}").write_text(repr(time.time()))
        return sample


def job(lap: Lap) -> float:
    """From warm workers to the manifest, plus the scan and plan, which came before the workers' start-up."""
    from beam_pipelines import convert_dataset

    folder = Path(lap.folder)
    manifest = convert_dataset(
        folder / "train.rec",
        folder / "out",
        steps=[NoteWarm(lap)],
        beam_args=[f"--direct_num_workers={lap.workers}"],
        teacher=f"timm/{lap.model}",
        teacher_size=SIDE,
        teacher_device=lap.device,
        teacher_half=lap.half,
        teacher_batch_size=lap.batch_size,
        embedding_dtype="float16" if lap.half else "float32",
    )
    end = time.time()
    warm = [float(path.read_text()) for path in folder.glob("warm-*")]
    if len(warm) != lap.workers:
        sys.exit("Not every worker got past its first batch. Raise --count.")
    seconds = end - statistics.mean(warm) + _seconds_to_plan(lap)
    return (manifest.written - lap.workers * lap.batch_size) / seconds


def _seconds_to_plan(lap: Lap) -> float:
    from beam_pipelines import LocalRunner, open_job
    from beam_pipelines.pipeline.ptransforms import PlanSamples

    import apache_beam as beam  # isort: skip

    started = time.time()
    with (
        open_job(Path(lap.folder, "train.rec"), Path(lap.folder, "planned")) as planned,
        beam.Pipeline(LocalRunner(lap.workers)) as pipeline,
    ):
        pipeline | PlanSamples(planned)
    return time.time() - started


def alone(lap: Lap) -> float:
    """On a batch that is already in place. On CPUs, the better of a process for each and one for all."""
    model = _model(lap, lap.half)
    if lap.device != "cpu":
        return _forward_rate(lap, model, 1)
    # Forked before any computing, which would start threads.
    context, cpus = multiprocessing.get_context("fork"), allotted_cpus()
    rates = context.SimpleQueue()
    processes = [context.Process(target=lambda: rates.put(_forward_rate(lap, model, 1))) for _ in range(cpus)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            sys.exit(f"The model's process ended with status {process.exitcode}.")
    return max(sum(rates.get() for _ in processes), _forward_rate(lap, model, cpus))


def plain(lap: Lap) -> float:
    """The script that one would write first."""
    import torch

    model = _model(lap, half=False)
    torch.set_num_threads(allotted_cpus())

    def step() -> None:
        images = [np.asarray(Image.open(Path(lap.folder, "face.jpg"))) for _ in range(lap.batch_size)]
        batch = (np.stack(images).transpose(0, 3, 1, 2).astype(np.float32) - 127.5) / 128
        model(torch.from_numpy(batch).to(lap.device)).cpu()

    return _rate(lap, step)


def _model(lap: Lap, half: bool) -> Any:
    import timm
    import torch

    torch.set_num_threads(1)
    model: Any = timm.create_model(lap.model, pretrained=True, num_classes=0).eval().requires_grad_(False)
    return model.to(lap.device, torch.float16 if half else torch.float32, memory_format=torch.channels_last)


def _forward_rate(lap: Lap, model: Any, threads: int) -> float:
    import torch

    torch.set_num_threads(threads)
    batch = torch.randn(lap.batch_size, SIDE, SIDE, 3).permute(0, 3, 1, 2).to(next(model.parameters()))
    with torch.inference_mode():
        return _rate(lap, lambda: model(batch)[0, 0].item())  # Reading a value waits for the GPU.


def _rate(lap: Lap, step: Callable[[], object]) -> float:
    step()
    started, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - started < lap.seconds:
        step()
        steps += 1
    return steps * lap.batch_size / (time.perf_counter() - started)


if __name__ == "__main__":
    print({"job": job, "alone": alone, "plain": plain}[sys.argv[1]](Lap(**json.loads(sys.argv[2]))))
