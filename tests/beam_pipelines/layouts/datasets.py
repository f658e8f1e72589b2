"""Small datasets in every layout."""

import io

import numpy as np
from PIL import Image

from beam_pipelines.format.column import ObjectNames
from beam_pipelines.format.schema import cells_of, merge_schemas
from beam_pipelines.job.job import make_job
from beam_pipelines.options import Options
from beam_pipelines.pipeline.output_claim import claim_output
from beam_pipelines.sources.base import Entry
from tests.beam_pipelines.stages.by_hand import run_stages
from tests.inputs import Listed, image_bytes
from transforms.sample import Sample

CLASSES = ["zebra", "ant", "bee"]
TRAIN = [number for number in range(16) if number % 4 != 3]


class Packed(Listed):
    """Samples `k0`, `k1`... that have no file of their own. Every fourth is for validation."""

    def __init__(self, count=16, *, format="JPEG", labelled=True, embeddings=np.float16, odd=()):
        entries = [
            Entry(f"k{n}", n % 3 if labelled else None, "validation" if n % 4 == 3 else "train", n)
            for n in range(count)
        ]
        super().__init__(entries, CLASSES if labelled else None)
        self.format, self.embeddings, self.odd = format, embeddings, odd

    def image(self, number):
        return image_bytes(number, (32, 32) if number in self.odd else (16, 16), self.format)

    def read(self, partition, entries):
        for key, _, _, number, *_ in entries:
            yield Sample(
                key,
                self.image(number),
                text=f"é{number}",
                attributes=np.float32([number, 0.1]),
                embedding=self.embeddings and self.embeddings([number, 1, 2]),
            )


def png(values):
    file = io.BytesIO()
    Image.fromarray(np.asarray(values)).save(file, "PNG")
    return file.getvalue()


def object_mask(number):
    return np.arange(256).reshape(16, 16) % 16 < 4 + number


def columns_of(number):
    """Every kind of column. A sample has 0, 1 or 2 objects, and every other one has a blank."""
    count = number % 3
    columns = {
        "id": 2**62 + number,
        "score": number / 4,
        "label": f"a name that is taken, é{number}",
        "blob": b"\xff\x00%d" % number,
        "tags": ["a", "é"][:count],
        "objects/box": np.float32([[0, 2, 4, 16], [1.5, 0, 5, 8]])[:count],
        "objects/label": np.int64([2, 0])[:count],
        "objects/crowd": np.int64([0, 1])[:count],
        "objects/keypoints": np.float32([[[2, 4, 2], [0, 0, 0]], [[4, 8, 1], [3, 1, 2]]])[:count],
        "objects/mask": [png(object_mask(each) * np.uint8(255)) for each in range(count)],
        "mask": png(np.full((16, 16), number, np.uint8)),
    }
    return columns if number % 2 else columns | {"age": number}


class Annotated(Packed):
    object_names = ObjectNames({0: 'a "cat"\n', 2: "é"}, ("left", "right"), (1, 0))
    schema = merge_schemas(column for column, _ in cells_of(columns_of(2)))

    def read(self, partition, entries):
        for sample in super().read(partition, entries):
            yield sample.replace(columns=columns_of(int(sample.key[1:])))


def write(input, output, layout, **flags):
    """The whole job without Beam, in source order unless told otherwise."""
    options = Options.from_flags(input=input, output=output, layout=layout, **{"order": "source"} | flags)
    job = make_job(options, steps=())
    with claim_output(job) as finished:
        if not finished:
            run_stages(job)
    return output


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))
