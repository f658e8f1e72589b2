"""Races `torch_dataset` with a recipe against `ImageFolder` with torchvision's transforms. It needs both."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from beam_pipelines import open_dataset
from beam_pipelines.runners.cpus import allotted_cpus
from benchmarks.data import find_photos, like_imagenet
from benchmarks.photos import repeat
from benchmarks.race import BenchmarkError, convert, flag_parser, markdown, measure, run_benchmark

BATCH = 64


def loaders(photos: Path, shards: Path) -> dict[str, Any]:
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    usual = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    ours = open_dataset(shards).torch_dataset(
        batch_size=BATCH, ops="random_resized_crop(224)|flip", normalize="imagenet"
    )
    workers: dict[str, Any] = {"num_workers": allotted_cpus(), "persistent_workers": True}
    return {
        "torch_dataset": DataLoader(ours, **workers),
        "ImageFolder": DataLoader(datasets.ImageFolder(photos, usual), BATCH, shuffle=True, **workers),
    }


def report(flags: argparse.Namespace, scratch: Path) -> str:
    made = like_imagenet(find_photos(flags.folder), scratch / "made", min(flags.count, 128))
    photos = repeat(made, flags.count, scratch / "photos")
    measure(convert(photos, scratch / "shards"))  # The bytes are kept, so both decode the same files.
    contestants = loaders(photos, scratch / "shards")
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(flags.rounds + 1):  # The first epoch starts the workers, and does not count.
        for name, loader in contestants.items():
            start = time.perf_counter()
            if sum(len(images) for images, _ in loader if images.shape[1:] == (3, 224, 224)) != flags.count:
                raise BenchmarkError(f"{name} did not give every image.")
            rates[name].append(flags.count / (time.perf_counter() - start))
    medians = {name: statistics.median(epochs[1:]) for name, epochs in rates.items()}
    rows = [[name, f"{rate:,.0f}", f"{rate / medians['ImageFolder']:.2f}"] for name, rate in medians.items()]
    return markdown([["", "Images a second", "Against ImageFolder"], *rows])


def main(arguments: Sequence[str] | None = None) -> None:
    run_benchmark(report, flag_parser("torch_loader", __doc__, count=6000).parse_args(arguments))


if __name__ == "__main__":
    main()
