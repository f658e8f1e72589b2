"""A table means the same in every format, whether it lists images or holds them."""

import csv
import io
import json

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from beam_pipelines import open_dataset
from tests.beam_pipelines.sources.reading import Planned, pixels
from tests.beam_pipelines.sources.tfrecords.writing import write_examples
from tests.inputs import write_files
from tests.outputs import convert

PIXELS = pixels(0, 12, 8, 8)
TABLE = {
    "filename": [f"shot{number:02}.png" for number in range(12)],
    "category": ["owl", "émeu", "auk"] * 4,
    "caption": [f'Bird {number} says "hello", twice' for number in range(12)],
    "weight": [number + 0.25 for number in range(12)],
    "y": [1, 1, 0, 0] * 3,
    "ring_id": [10**12 + number for number in range(12)],
    "split": ["train"] * 8 + ["test"] * 4,
}
"""TFRecord and HDF5 files keep no order of columns, so those of numbers are in alphabetical order."""
FORMATS = ["csv", "jsonl", "xlsx", "parquet", "packed.parquet", "tfrecord", "npz", "h5", "pixels.csv"]


def png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.fixture(params=FORMATS)
def saved(request, tmp_path):
    """Saves a table with PIXELS, and gives the flags that read it."""

    def save(table):
        format, files = request.param, list(map(png, PIXELS))
        path = tmp_path / f"birds.{format}"
        rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
        if format == "pixels.csv":
            for row, image in zip(rows, PIXELS, strict=True):
                row |= {f"pixel{at}": level for at, level in enumerate(image.ravel())}
        if format.endswith("csv"):
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        elif format == "jsonl":
            path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        elif format == "xlsx":
            book = openpyxl.Workbook()
            for cells in [table, *(row.values() for row in rows)]:
                book.active.append(list(cells))
            book.save(path)
        elif format.endswith("parquet"):
            pq.write_table(pa.table(table if format == "parquet" else table | {"image": files}), path)
        elif format == "tfrecord":
            examples = (
                {title: value.encode() if isinstance(value, str) else value for title, value in row.items()}
                | {"image": file}
                for row, file in zip(rows, files, strict=True)
            )
            write_examples(request.getfixturevalue("tf"), path, examples)
        elif format == "npz":
            np.savez(path, images=PIXELS, **table)
        else:
            with h5py.File(path, "w") as file:
                file.update(table, images=PIXELS)
        if format not in FORMATS[:4]:
            return {"input": path}
        folder = write_files(tmp_path / "in", dict(zip(TABLE["filename"], files, strict=True)))
        return {"input": folder, "label_file": path}

    return save


def test_the_same_table_gives_the_same_dataset_in_every_format(saved, tmp_path):
    manifest = convert(output=tmp_path / "out", order="source", **saved(TABLE))
    assert (manifest.classes, manifest.attribute_names) == (["auk", "owl", "émeu"], ["weight", "y"])
    assert (manifest.unused, manifest.rejected) == ([], 0)
    found = [(split, one) for split in ("train", "test") for one in open_dataset(tmp_path / "out", split)]
    rows = [
        (one.key, manifest.classes[one.label], one.text, weight, y, one.columns["ring_id"], split)
        for split, one in found
        for weight, y in [one.attributes]
    ]
    assert rows == list(zip(*TABLE.values(), strict=True))
    np.testing.assert_array_equal([one.pixels()[..., 0] for _, one in found], PIXELS)


def test_y_is_the_label_where_nothing_else_is(saved):
    table = {title: values for title, values in TABLE.items() if title != "category"}
    assert Planned(**saved(table)).labels == TABLE["y"]


@pytest.mark.parametrize("flag", ["label_column", "label_feature", "label_dataset"])
def test_each_word_for_the_label_works_on_any_input(saved, flag):
    habitats = ["sea", "wood"] * 6
    assert Planned(**saved(TABLE | {"habitat": habitats}), **{flag: "habitat"}).names == habitats


@pytest.mark.parametrize("flag", ["path_column", "key_feature"])
def test_each_word_for_the_key_works_on_any_input(saved, flag):
    table = TABLE | {"filename": [f"old{number}.png" for number in range(12)], "shot": TABLE["filename"]}
    assert Planned(**saved(table), **{flag: "shot"}).keys == TABLE["filename"]
