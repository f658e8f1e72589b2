"""Draws a small labelled dataset to try things on: python -m examples.draw_shapes FOLDER"""

from __future__ import annotations

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw

CORNERS = {"circle": 60, "square": 4, "triangle": 3}


def draw_shape(name: str, chance: random.Random) -> Image.Image:
    """A bright shape on a dark ground, at a random size and angle."""
    width, height = chance.randint(96, 160), chance.randint(96, 160)
    ground, ink = (tuple(chance.randint(low, low + 90) for _ in range(3)) for low in (0, 165))
    image = Image.new("RGB", (width, height), ground)
    circle = (width / 2, height / 2, min(width, height) * chance.uniform(0.36, 0.44))
    ImageDraw.Draw(image).regular_polygon(circle, CORNERS[name], chance.uniform(0, 360), fill=ink)
    return image


def draw_shapes(folder: Path, per_class: int = 100) -> None:
    """Writes `train/` and, a fifth its size, `val/`, each with a folder for every shape."""
    chance = random.Random(0)
    for split, count in (("train", per_class), ("val", per_class // 5)):
        for name in CORNERS:
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                draw_shape(name, chance).save(folder / split / name / f"{number:03d}.jpg", quality=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    draw_shapes(parser.parse_args().folder)
