"""The usual OpenCV script. It resizes with `INTER_AREA`, because OpenCV's Lanczos does not antialias."""

from __future__ import annotations

import cv2

from benchmarks.baselines import pool

cv2.setNumThreads(1)  # The pool already fills every core.


def resize(path: str, size: int) -> bytes:
    image = cv2.imread(path)
    if image is None:
        raise ValueError(f"OpenCV cannot read {path}.")
    height, width = image.shape[:2]
    side = min(height, width)
    left, top = (width - side) // 2, (height - side) // 2
    small = cv2.resize(
        image[top : top + side, left : left + side], (size, size), interpolation=cv2.INTER_AREA
    )
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, pool.QUALITY])[1].tobytes()


if __name__ == "__main__":
    pool.main(resize)
