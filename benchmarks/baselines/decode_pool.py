"""The floor: read and decode every photo in full, and store nothing."""

from __future__ import annotations

import simplejpeg

from benchmarks.baselines import pool


def decode(path: str, size: int) -> bytes:
    with open(path, "rb") as file:
        simplejpeg.decode_jpeg(file.read())
    return b""


if __name__ == "__main__":
    pool.main(decode)
