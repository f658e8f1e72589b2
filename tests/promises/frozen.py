"""The inputs from which earlier releases made the frozen datasets and `seeded_orders.json`."""

import io

import numpy as np
from PIL import Image

from beam_pipelines import Entry, Source
from beam_pipelines.format.column import Column
from transforms import Sample

CLASSES = ["zebra", "ant"]
SPLITS = {"train": [0, 1, 2, 4], "validation": [3]}


def level(number):
    return 20 + 40 * number


class FlatImages(Source):
    """Five flat images of 8 x 8 pixels, with every field that a record of the first release holds."""

    class_names = CLASSES

    def partitions(self):
        return [0]

    def scan(self, partition):
        for split, numbers in SPLITS.items():
            yield from (Entry(f"k{number}", number % 2, split, number) for number in numbers)

    def read(self, partition, entries):
        for entry in entries:
            number = int(entry.key[1:])
            yield Sample(
                entry.key,
                png(level(number)),
                text=f"é{number}",
                attributes=np.float32([number, 0.5]),
                embedding=np.float16([number, 1, 2]),
            )


class FlatScenes(FlatImages):
    """The same images with what release 0.2.0 added: a column, and a box that grows with the number."""

    schema = (
        Column("camera", "text"),
        Column("objects/box", "float", (-1, 4)),
        Column("objects/label", "int64", (-1,)),
    )

    def read(self, partition, entries):
        for sample in super().read(partition, entries):
            number = int(sample.key[1:])
            objects = {"objects/box": np.float32([[0, 1, number + 2, 5]]), "objects/label": np.int64([1])}
            yield sample.with_columns(camera=f"camera {number}", **objects)


def png(grey):
    encoded = io.BytesIO()
    Image.new("RGB", (8, 8), (grey,) * 3).save(encoded, "PNG")
    return encoded.getvalue()


def uneven_classes(root):
    """Forty images in five class folders of different sizes. No two are equal, so there are no families."""
    levels = iter(range(40))
    for name, count in {"a": 13, "b": 11, "c": 8, "d": 5, "e": 3}.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            (root / name / f"{number}.png").write_bytes(png(next(levels)))
    return root
