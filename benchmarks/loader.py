"""Races `tf_dataset` against hand-tuned `tf.data` pipelines: shards to shuffled, normalised batches."""

from __future__ import annotations

import argparse
import io
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from beam_pipelines import Dataset, open_dataset
from benchmarks.race import BenchmarkError, measure, module

BATCH, BUFFER, SHARDS, GOAL = 128, 2048, 4, 0.9
OURS = "tf_dataset"
AUTO = tf.data.AUTOTUNE
# Side, encoding, and records for each one of --records: about equally long epochs.
CASES = ((112, "jpeg", 1), (224, "jpeg", 0.5), (32, "raw", 8))


def make_dataset(folder: Path, side: int, encoding: str, records: int) -> Dataset:
    """Smooth pictures with grain, which take about as many bytes as photos. Copies of 64 are enough."""
    chance, pictures = np.random.default_rng(0), []
    for _ in range(64):
        smooth = Image.fromarray(chance.integers(0, 256, (8, 8, 3), np.uint8)).resize((side, side))
        grainy = np.clip(np.asarray(smooth) + chance.normal(0, 6, (side, side, 1)), 0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(encoded := io.BytesIO(), "JPEG", quality=90)
        pictures.append(encoded.getvalue())
    for number in range(records):
        path = folder / "in" / str(number % 10) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures[number % len(pictures)])
    flags = "--encoding", "auto" if encoding == "jpeg" else encoding, "--num_shards", SHARDS
    measure(module("beam_pipelines.convert", "--input", folder / "in", "--output", folder / "out", *flags))
    return open_dataset(folder / "out")


def pipelines(dataset: Dataset) -> dict[str, tf.data.Dataset]:
    """Ours, and the two usual ways by hand, which know the size and format and check nothing."""
    first = dataset[0]
    shape = first.height, first.width, 3
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def decode(data: tf.Tensor) -> tf.Tensor:
        if first.format == "raw":
            return tf.reshape(tf.io.decode_raw(data, tf.uint8), [-1, *shape] if data.shape.rank else shape)
        if data.shape.rank:
            return tf.map_fn(decode, data, fn_output_signature=tf.uint8)
        return tf.ensure_shape(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), shape)

    def parse(payload: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features = (tf.io.parse_example if payload.shape.rank else tf.io.parse_single_example)(payload, spec)
        return decode(features["image"]), features["label"]

    def scale(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return (tf.cast(images, tf.float32) - 127.5) * (1 / 127.5), labels

    files = tf.data.Dataset.from_tensor_slices(dataset.files).shuffle(SHARDS)
    records = files.interleave(
        lambda file: tf.data.TFRecordDataset(file, buffer_size=1 << 20), SHARDS, block_length=16
    ).shuffle(BUFFER)
    by_record = records.map(parse, AUTO, deterministic=False).batch(BATCH).map(scale, AUTO)
    by_batch = records.batch(BATCH).map(lambda batch: scale(*parse(batch)), AUTO, deterministic=False)
    return {
        OURS: dataset.tf_dataset(batch_size=BATCH, shuffle_buffer=BUFFER, normalize="signed"),
        "by record": by_record.prefetch(AUTO),
        "by batch": by_batch.prefetch(AUTO),
    }


def content(batches: tf.data.Dataset) -> list[Any]:
    """Each sample's label and first row of pixels, in an order that shuffling does not change."""
    return sorted(
        (label, image[0].tobytes())
        for images, labels in batches.as_numpy_iterator()
        for image, label in zip(images, labels, strict=True)
    )


def race(contestants: dict[str, tf.data.Dataset], records: int, rounds: int) -> dict[str, list[float]]:
    """Images a second in each epoch. The epoch that checks for equal work is also the warm-up."""
    expected = content(contestants[OURS])
    for name in contestants.keys() - {OURS}:
        if len(expected) != records or content(contestants[name]) != expected:
            raise BenchmarkError(f"{OURS} and the pipeline '{name}' give different samples.")
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, batches in contestants.items():
            start = time.perf_counter()
            count = sum(len(labels) for _, labels in batches)
            rates[name].append(count / (time.perf_counter() - start))
    return rates


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=16_000, help="of 112 x 112; other sizes in proportion")
    parser.add_argument("--rounds", type=int, default=11)
    given = parser.parse_args(arguments)
    print("The median epoch, and in brackets the best. Epochs vary with how threads are scheduled.\n")
    print(f"| Images a second | `{OURS}` | By hand, by record | By hand, by batch | Of the faster |")
    print("|---|--:|--:|--:|--:|")
    shares = []
    for side, encoding, factor in CASES:
        with tempfile.TemporaryDirectory() as folder:
            dataset = make_dataset(Path(folder), side, encoding, max(1, int(given.records * factor)))
            ours, *others = race(pipelines(dataset), len(dataset), given.rounds).values()
        shares.append(median(ours) / max(map(median, others)))
        best = max(ours) / max(map(max, others))
        rates = " | ".join(f"{median(each):,.0f} ({max(each):,.0f})" for each in (ours, *others))
        print(f"| {side} x {side} {encoding} | {rates} | {shares[-1]:.0%} ({best:.0%}) |", flush=True)
    return int(min(shares) < GOAL)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(str(error))
