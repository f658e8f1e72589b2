"""Small datasets whose pixels the tests know."""

import dataclasses
import io
import zlib

import numpy as np
from PIL import Image

from beam_pipelines import open_dataset
from beam_pipelines.format.column import Column, ObjectNames
from beam_pipelines.pipeline.output_claim import claim_output
from beam_pipelines.sources.base import Entry, Source
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.inputs import class_folders
from tests.outputs import convert
from transforms.sample import Sample


def pixels_of(name, shape=(6, 8, 3), darkest=0):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(darkest, 256, shape, np.uint8)


def pictures(counts, **details):
    names = [f"{folder}/{number}.png" for folder, count in counts.items() for number in range(count)]
    return {name: pixels_of(name, **details) for name in names}


def write_dataset(root, images, **flags):
    for name, pixels in images.items():
        (root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "in" / name)
    if "views" in flags:
        convert(root / "in", root / "out", **flags)
    else:
        _without_beam(job_for(root / "in", root / "out", **flags))
    return root / "out"


def vector_of(key):
    return np.random.default_rng(int(key)).normal(size=5).astype(np.float32)


class Annotated(Source):
    """24 samples of four classes, keyed by number, with every optional feature."""

    def partitions(self):
        return [0]

    def scan(self, partition):
        return (Entry(str(number), number % 4) for number in range(24))

    def read(self, partition, entries):
        for entry in entries:
            number = int(entry.key)
            sample = Sample(entry.key, data=_png(pixels_of(entry.key)), embedding=vector_of(entry.key))
            yield dataclasses.replace(sample, text=f"né {number}", attributes=np.float32([number, -1]))


class Tabled(Source):
    """Six samples with a column of each kind. All are blank in sample 0."""

    schema = (
        *(Column("id", "int64"), Column("score", "float"), Column("height", "float"), Column("note", "text")),
        *(Column("range", "int64"), Column("ids", "int64", (-1,)), Column("tags", "text", (-1,))),
        *(Column("grid", "float", (2, 3)), Column("blob", "bytes")),
    )

    def partitions(self):
        return [0]

    def scan(self, partition):
        return (Entry(str(number), number % 2) for number in range(6))

    def read(self, partition, entries):
        for entry in entries:
            n = int(entry.key)
            columns = {"id": 2**60 + n, "score": n / 4, "height": n + 0.5, "note": f"né {n}", "range": n}
            columns |= {
                "ids": np.arange(n),
                "tags": list("abcde"[:n]),
                "grid": np.full((2, 3), n, np.float32),
            }
            columns["blob"] = b"x" * n + b"\0"
            data = _png(pixels_of(entry.key, (16, 16, 3)))
            yield Sample(entry.key, data=data, text=f"a {n}" if n else None, columns=columns if n else {})


class Scenes(Source):
    """Sample n has n % 3 rectangles on black: a red one of the class 0, then a green one of the class 1."""

    schema = (
        *(Column("objects/box", "float", (-1, 4)), Column("objects/label", "int64", (-1,))),
        *(Column("objects/keypoints", "float", (-1, 2, 3)), Column("objects/mask", "bytes", (-1,))),
        Column("mask", "bytes"),
    )
    BOXES = np.float32([[6, 8, 26, 28], [34, 16, 58, 40]])

    def __init__(self, widths=(64,), names=("red", "green")):
        self.widths = widths
        self.object_names = ObjectNames(dict(enumerate(names)), ("left", "right"), (1, 0))

    def partitions(self):
        return [0]

    def scan(self, partition):
        return (Entry(str(number)) for number in range(6))

    def read(self, partition, entries):
        for entry in entries:
            count, width = int(entry.key) % 3, self.widths[int(entry.key) % len(self.widths)]
            pixels, boxes = np.zeros((48, width, 3), np.uint8), self.BOXES[:count]
            for label, (x0, y0, x1, y1) in enumerate(boxes.astype(int)):
                pixels[y0:y1, x0:x1, label] = 255
            points = [[[x0 + 4, y0 + 9, 2], [x1 - 4, y0 + 9, 2]] for x0, y0, x1, _ in boxes]
            columns = {
                "objects/box": boxes,
                "objects/label": np.arange(count),
                "objects/keypoints": np.float32(points).reshape(-1, 2, 3),
                "objects/mask": [_png(pixels[:, :, label]) for label in range(count)],
                "mask": _png(np.uint8(pixels // 255 @ [1, 2, 0])),
            }
            yield Sample(entry.key, data=_png(pixels), columns=columns)


def annotated_dataset(root, source=None, **flags):
    class_folders(root / "in", {"unread": 1})
    _without_beam(job_for(root / "in", root / "out", [source or Annotated()], **flags))
    return open_dataset(root / "out")


def _without_beam(job):
    with claim_output(job):
        run_stages(job)


def _png(pixels):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return encoded.getvalue()
