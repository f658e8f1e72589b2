"""Inputs of any size, made by repeating a few photos."""

from __future__ import annotations

import io
import itertools
import math
import random
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.race import BenchmarkError

FACE_SIDE = 112
_GRAIN = 3.0
_MAGIC = b"\x0a\x23\xd7\xce"


def find_photos(folder: Path) -> list[Path]:
    """The JPEGs below `folder`, in a fixed random order, so that the first few are a fair sample."""
    photos = sorted(
        path
        for path in folder.resolve().rglob("[!.]*")
        if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file()
    )
    if not photos:
        raise BenchmarkError(f"There are no JPEG files in {folder}. Name a folder of photos.")
    random.Random(0).shuffle(photos)
    return photos


def mosaics(photos: Sequence[Path], megapixels: float, folder: Path, count: int = 8) -> list[Path]:
    """Large 4:3 photos, tiled from small ones so that they have real detail in every pixel."""
    width, tile = round(math.sqrt(megapixels * 1e6 * 4 / 3)), 400
    tiles = itertools.cycle([_square(photo, tile) for photo in photos[:128]])
    folder.mkdir(parents=True)
    for number in range(count):
        mosaic = Image.new("RGB", (width, width * 3 // 4))
        for corner in itertools.product(range(0, mosaic.width, tile), range(0, mosaic.height, tile)):
            mosaic.paste(next(tiles), corner)
        mosaic.save(folder / f"{number}.jpg", quality=92)
    return sorted(folder.iterdir())


def like_imagenet(photos: Sequence[Path], folder: Path, count: int = 128, side: int = 500) -> list[Path]:
    """Photos that cost what ImageNet's do: about 500 x 375 and 110 KB, three in four without subsampling.

    Each is tiled from four, which packs more detail into it, and has grain.
    """
    chance, sizes = np.random.default_rng(0), [(500, 375), (500, 375), (375, 500), (500, 333), (500, 400)]
    for number in range(count):
        width, height = (length * side // 500 for length in sizes[number % len(sizes)])
        tiles = [np.asarray(_square(photos[(4 * number + n) % len(photos)], side // 2)) for n in range(4)]
        pixels = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])[:height, :width]
        grainy = (pixels + chance.normal(0, _GRAIN, (height, width, 1))).clip(0, 255).astype(np.uint8)
        path = folder / str(number % 8) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(grainy).save(path, quality=96, subsampling=0 if number % 4 else 2)
    return find_photos(folder)


def faces(photos: Sequence[Path], side: int = FACE_SIDE) -> list[bytes]:
    """JPEGs with the size of an aligned face, none of which RecordIO would have to split."""
    encoded = []
    for photo in photos[:512]:
        _square(photo, side).save(file := io.BytesIO(), "JPEG", quality=95, optimize=True)
        encoded.append(file.getvalue())
    return [image for image in encoded if _MAGIC not in image]


def write_recordio(images: Sequence[bytes], count: int, folder: Path, per_class: int = 20) -> Path:
    folder.mkdir(parents=True)
    with open(folder / "train.rec", "wb") as rec, open(folder / "train.idx", "w") as index:
        offset = 0
        for key, image in zip(range(count), itertools.cycle(images)):
            index.write(f"{key}\t{offset}\n")
            head = struct.pack("<4sIIfQQ", _MAGIC, 24 + len(image), 0, key // per_class, key, 0)
            offset += rec.write(head + image + bytes(-len(image) % 4))
    return folder / "train.rec"


def write_folder(images: Sequence[bytes], count: int, folder: Path, per_class: int = 20) -> Path:
    for key, image in zip(range(count), itertools.cycle(images)):
        if key % per_class == 0:
            (folder / str(key // per_class)).mkdir(parents=True)
        (folder / str(key // per_class) / f"{key}.jpg").write_bytes(image)
    return folder


def write_lmdb(images: Sequence[bytes], count: int, folder: Path) -> Path:
    import lmdb

    room = (count + 1000) * (2 * max(map(len, images)) + 8192)
    with lmdb.open(str(folder), map_size=room, sync=False) as database:
        for start in range(0, count, 10_000):
            with database.begin(write=True) as batch:
                for key in range(start, min(start + 10_000, count)):
                    batch.put(b"%012d" % key, images[key % len(images)], append=True)
    return folder


def write_hdf5(images: Sequence[bytes], count: int, path: Path, chunk: int = 128) -> Path:
    """Decoded pixels in gzip chunks of `chunk` images."""
    import zlib

    import h5py

    decoded = itertools.cycle(np.asarray(Image.open(io.BytesIO(image))) for image in images)
    rows = np.stack(list(itertools.islice(decoded, min(chunk, count))))
    compressed = zlib.compress(rows.tobytes(), 4)
    with h5py.File(path, "w") as file:
        stored = file.create_dataset(
            "images", (count, *rows.shape[1:]), "u1", chunks=rows.shape, compression="gzip"
        )
        for start in range(0, count, len(rows)):
            stored.id.write_direct_chunk((start, 0, 0, 0), compressed)
        file["labels"] = np.arange(count) % 10
    return path


def _square(photo: Path, side: int) -> Image.Image:
    with Image.open(photo) as image:
        return ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.LANCZOS)
