"""What the scripts share: list a folder, shuffle it, and write one shard a task."""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import random
import struct
from collections.abc import Callable

import google_crc32c

QUALITY = 95
IMAGES_PER_SHARD = 2000

Resize = Callable[[str, int], bytes]
"""From a photo's path and a size to a square JPEG."""


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("input", help="a folder of class folders")
    parser.add_argument("output")
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--workers", type=int, required=True)
    return parser.parse_args()


def shuffled_photos(root: str) -> list[tuple[str, int]]:
    photos = [
        (f"{name}/{file}", label)
        for label, name in enumerate(sorted(os.listdir(root)))
        for file in sorted(os.listdir(f"{root}/{name}"))
    ]
    random.Random(0).shuffle(photos)
    return photos


def main(resize: Resize) -> None:
    flags = parse_flags()
    photos = shuffled_photos(flags.input)
    # A multiple of the workers, so that none is idle at the end.
    shards = flags.workers * math.ceil(len(photos) / IMAGES_PER_SHARD / flags.workers)
    os.makedirs(flags.output)
    paths = [f"{flags.output}/train-{shard:05}-of-{shards:05}.tfrecord" for shard in range(shards)]
    tasks = [(path, flags.input, photos[n::shards], resize, flags.size) for n, path in enumerate(paths)]
    with multiprocessing.Pool(flags.workers) as pool:
        pool.starmap(write_shard, tasks, chunksize=1)


def write_shard(path: str, root: str, photos: list[tuple[str, int]], resize: Resize, size: int) -> None:
    with open(path, "wb") as shard:
        for key, label in photos:
            image = resize(f"{root}/{key}", size)
            record = example(image=image, key=os.fsencode(key), label=label, height=size, width=size)
            shard.write(framed(record))


def framed(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return length + masked_crc(length) + record + masked_crc(record)


def example(**features: bytes | int) -> bytes:
    """A `tf.train.Example`, built by hand because importing TensorFlow would cost each process seconds."""
    entries = []
    for name, value in features.items():
        feature = field(1, field(1, value)) if isinstance(value, bytes) else field(3, field(1, varint(value)))
        entries.append(field(1, field(1, name.encode()) + field(2, feature)))
    return field(1, b"".join(entries))


def field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
