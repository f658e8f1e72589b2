"""Label files that their own libraries wrote."""

import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io

from beam_pipelines import UsageError

COLUMNS = {
    "file": ["b.jpg", "a.jpg"],
    "label": ["dog", "cat"],
    "code": ["007", "12"],
    "serial": [2**40 + 1, 5],
}
ROWS = list(zip(*COLUMNS.values(), strict=True))


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def parquet(columns):
    return saved(lambda file: pyarrow.parquet.write_table(pyarrow.table(columns), file))


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def matlab(**arrays):
    return saved(lambda file: scipy.io.savemat(file, arrays, do_compression=True))


FILES = {
    "t.parquet": parquet(COLUMNS),
    "t.csv.gz": gzip.compress("".join(",".join(map(str, row)) + "\n" for row in [COLUMNS, *ROWS]).encode()),
    "t.jsonl.gz": gzip.compress(
        "\n".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in ROWS).encode()
    ),
    "t.xlsx": workbook([["Pets of 2020"], [], list(COLUMNS), *ROWS]),
    "t.mat": matlab(annotations=np.array(ROWS, [(title, object) for title in COLUMNS])),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same(planned, name):
    found = planned("a.jpg b.jpg", {name: FILES[name]}, keep_columns="all")
    assert found.classes() == {"a.jpg": "cat", "b.jpg": "dog"}
    assert (found.column("code"), found.column("serial")) == (["12", "007"], [5, 2**40 + 1])


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_was_cut_short_is_named(planned, name):
    with pytest.raises(UsageError, match=name):
        planned("a.jpg b.jpg", {name: FILES[name][:-20]})


def test_typed_columns_keep_their_types(planned):
    columns = {"file": ["a.jpg"], "zip": ["10115"], "v": [[0.5, 1]], "tags": [["x", "y"]], "raw": [b"\xff"]}
    found = planned("a.jpg", {"t.parquet": parquet(columns)}, keep_columns="all", label_column="none")
    assert found.schema == {"zip": "text", "v": "float[n]", "tags": "text[n]", "raw": "bytes"}
    assert {name: list(value) for name, value in found.samples["a.jpg"].columns.items()} == {
        name: list(columns[name][0]) for name in found.schema
    }


def test_further_sheets_are_named(planned):
    found = planned("a.jpg b.jpg", {"t.xlsx": workbook([list(COLUMNS), *ROWS], [["Notes"]])})
    assert "Read the sheet Sheet1 of t.xlsx, and not Sheet2." in found.notices


def test_oxford_flowers_has_labels_and_splits_in_the_order_of_its_images(planned):
    files = {
        "imagelabels.mat": matlab(labels=[[77.0, 77, 3, 3]]),
        "setid.mat": matlab(trnid=[[4, 1]], valid=[[2]], tstid=[[3]]),
    }
    found = planned("1.jpg 2.jpg 3.jpg 4.jpg", files)
    assert list(found.of("label").values()) == [77, 77, 3, 3]
    assert found.splits() == {"train": ["1.jpg", "4.jpg"], "test": ["3.jpg"], "validation": ["2.jpg"]}
