"""Rebuilds CelebA-HQ from CelebA and its encrypted deltas. It needs `pip install cryptography`.

    python -m examples.celeba_hq CELEBA DELTAS OUTPUT

CELEBA holds `img_celeba/` and `Anno/list_landmarks_celeba.txt`. DELTAS holds `image_list.txt` and the zips.

The result is not bit-exact. A delta is added to an aligned photo, which only Pillow 3.1.1 with libjpeg 8d
reproduces exactly. Ours is a little off, so the list's MD5s are not checked.
"""

from __future__ import annotations

import argparse
import base64
import bz2
import functools
import hashlib
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cryptography import fernet

from beam_pipelines import Manifest, convert_dataset, from_function
from transforms import Sample

SIDE = 1024


class Face(NamedTuple):
    number: int
    file: str
    landmarks: list[float]


def list_faces(celeba: Path, deltas: Path) -> list[Face]:
    marked = (celeba / "Anno" / "list_landmarks_celeba.txt").read_text().splitlines()[2:]
    titles, *rows = map(str.split, (deltas / "image_list.txt").read_text().strip().splitlines())
    listed = (dict(zip(titles, row, strict=True)) for row in rows)
    return [
        Face(int(row["idx"]), row["orig_file"], list(map(float, marked[int(row["orig_idx"])].split()[1:])))
        for row in listed
    ]


def read_photo(celeba: Path, face: Face) -> Sample:
    sample = Sample(face.file, (celeba / "img_celeba" / face.file).read_bytes())
    sample = sample.replace(landmarks=np.reshape(face.landmarks, (5, 2)))
    return sample.with_columns(idx=face.number, orig_file=face.file)


def add_delta(celeba: Path, deltas: Path, sample: Sample) -> Sample:
    """The key is the original photo, so only those who have CelebA can read a delta."""
    number, file = sample.columns["idx"], sample.columns["orig_file"]
    key = hashlib.pbkdf2_hmac("sha256", (celeba / "img_celeba" / file).read_bytes(), file.encode(), 100_000)
    with zipfile.ZipFile(deltas / f"deltas{number // 1000 * 1000:05d}.zip") as archive:
        token = archive.read(f"delta{number:05d}.dat")
    try:
        planes = bz2.decompress(fernet.Fernet(base64.urlsafe_b64encode(key)).decrypt(token))
    except fernet.InvalidToken:
        return sample.rejected(f"{file} does not unlock its delta: it is not CelebA's original file")
    # Deltas are modulo 256. Clipping a signed sum keeps a base that is a little off from wrapping around.
    delta = np.frombuffer(planes, np.int8).reshape(3, SIDE, SIDE).transpose(1, 2, 0)
    total = sample.pixels.astype(np.int16) + delta
    is_far_out = (total < -64) | (total > 255 + 64)  # The delta itself had wrapped.
    return sample.with_pixels(np.where(is_far_out, total % 256, total.clip(0, 255)).astype(np.uint8))


def rebuild(celeba: Path, deltas: Path, output: Path) -> Manifest:
    celeba, deltas = celeba.resolve(), deltas.resolve()
    return convert_dataset(
        from_function(functools.partial(read_photo, celeba), list_faces(celeba, deltas)),
        output,
        ops=f"align_face({SIDE})",
        steps=[functools.partial(add_delta, celeba, deltas)],
        encoding="png",
        progress=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("celeba", "deltas", "output"):
        parser.add_argument(name, type=Path)
    manifest = rebuild(**vars(parser.parse_args()))
    print(f"{manifest.written:,} faces written, {manifest.rejected:,} rejected")
