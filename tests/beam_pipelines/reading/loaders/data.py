"""Small datasets whose pixels the tests know."""

import dataclasses
import io
import zlib

import numpy as np
from PIL import Image

from beam_pipelines import open_dataset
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


def annotated_dataset(root, **flags):
    class_folders(root / "in", {"unread": 1})
    _without_beam(job_for(root / "in", root / "out", [Annotated()], **flags))
    return open_dataset(root / "out")


def _without_beam(job):
    with claim_output(job):
        run_stages(job)


def _png(pixels):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return encoded.getvalue()
