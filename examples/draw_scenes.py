"""Draws a small detection dataset in COCO's format: python -m examples.draw_scenes FOLDER"""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

CORNERS = {"triangle": 3, "square": 4, "hexagon": 6}
WIDTH, HEIGHT = 320, 240


def draw_shape(image: Image.Image, half: int, chance: random.Random) -> dict[str, Any]:
    """Draws in the left or right half, and returns the annotation. Its one keypoint is the centre."""
    label, corners = chance.choice(list(enumerate(CORNERS.values(), 1)))
    centre = np.array([80 + 160 * half + chance.randint(-15, 15), chance.randint(70, 170)])
    angles = chance.random() * 6 + np.arange(corners) * 2 * np.pi / corners
    points = (centre + chance.randint(35, 60) * np.c_[np.cos(angles), np.sin(angles)]).round(1)
    ImageDraw.Draw(image).polygon(points.ravel().tolist(), tuple(chance.choices(range(170, 250), k=3)))
    return {
        "category_id": label,
        "bbox": [*points.min(axis=0), *np.ptp(points, axis=0)],
        "segmentation": [points.ravel().tolist()],
        "keypoints": [*centre.tolist(), 2],
    }


def draw_scenes(folder: Path, count: int = 40) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    chance, images, notes = random.Random(0), [], list[dict[str, Any]]()
    for number in range(count):
        image = Image.new("RGB", (WIDTH, HEIGHT), tuple(chance.choices(range(30, 90), k=3)))
        for half in range(2):
            notes.append({"id": len(notes), "image_id": number, **draw_shape(image, half, chance)})
        image.save(folder / f"images/{number:03}.jpg", quality=92)
        images.append({"id": number, "file_name": f"{number:03}.jpg", "width": WIDTH, "height": HEIGHT})
    categories = [{"id": id, "name": name, "keypoints": ["centre"]} for id, name in enumerate(CORNERS, 1)]
    document = {"images": images, "annotations": notes, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))


if __name__ == "__main__":
    draw_scenes(Path(sys.argv[1]))
