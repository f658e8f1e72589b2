"""The floor: decode every photo in full and encode a corner of it, with no resizing."""

from __future__ import annotations

import numpy as np
import simplejpeg

from benchmarks.baselines import pool


def recode(path: str, size: int) -> bytes:
    with open(path, "rb") as file:
        corner = np.ascontiguousarray(simplejpeg.decode_jpeg(file.read())[:size, :size])
    return bytes(simplejpeg.encode_jpeg(corner, pool.QUALITY, colorsubsampling="420", fastdct=True))


if __name__ == "__main__":
    pool.main(recode)
