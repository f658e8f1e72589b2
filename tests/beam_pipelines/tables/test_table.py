import json
import math
import zipfile

import numpy as np
import pytest

from beam_pipelines import UsageError
from beam_pipelines.options import Options
from beam_pipelines.tables.table import open_tables

CLEAN = "file,label,split,score\na/007.jpg,café,train,0.5\na/b c.jpg,big dog,val,-2\n"
ROWS = [("a/007.jpg", "café", "train", [0.5]), ("a/b c.jpg", "big dog", "val", [-2.0])]


@pytest.fixture
def table_of(tmp_path):
    def make(content, name="labels.csv", **flags):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_tables([str(path)], Options.from_flags(label_file=path, **flags).labels)[0]

    return make


def rows(table):
    return [(row.name, row.label, row.split, row.attributes) for row in table.rows()]


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN.encode(name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
        ),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", ";", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", ",,\n")),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My pets, 2020\n\n" + CLEAN,
        "Pets,,,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN + "Total,,,-1.5\n",
        CLEAN.replace("é", "e\u0301").replace("train", "Train"),
        CLEAN.replace("café", "café\0"),
        CLEAN.replace("file,label", "File Name,CLASS"),
        CLEAN.replace("file,label,split,score", "Bild,Tier,Teil,Wert"),
        CLEAN.partition("\n")[2],
        "".join(f"{number},{line}\n" for number, line in zip(("", 0, 1), CLEAN.splitlines(), strict=True)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table_of, content):
    assert rows(table_of(content)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "my cat.jpg tabby cat\n", [("my cat.jpg", "tabby cat", None, [])]),
        ("a.txt", "007 03\n008 4\n", [("007", "03", None, []), ("008", 4, None, [])]),
        ("a.csv", "id,breed\n007,pug\n", [("007", "pug", None, [])]),
        ("a.csv", "a,image\nb,text\n", [("a", "image", None, []), ("b", "text", None, [])]),
        ("a.csv", "Pets\nid,dog,cat\n1,1,0\n", [("1", None, None, [1, 0])]),
        ("a.csv", "file,label\na.jpg,0.25\n", [("a.jpg", None, None, [0.25])]),
        ("a.csv", "0.5,1\n0.25,0\n", [("", None, None, [0.5, 1]), ("", None, None, [0.25, 0])]),
        ("a.txt", "3\n1\n2\n", [("", 3, None, []), ("", 1, None, []), ("", 2, None, [])]),
        ("a.txt", "a b.jpg\nc.jpg\n", [("a b.jpg", None, None, []), ("c.jpg", None, None, [])]),
        ("a.lst", "5\t2.000000\ta/b.jpg\n", [("a/b.jpg", 2, None, [])]),
        ("a.lst", "5\t1.000000\t0.500000\tb.jpg\n", [("b.jpg", None, None, [1, 0.5])]),
        ("attr.txt", "1\nBald Young \n01.jpg -1  1\n", [("01.jpg", None, None, [-1, 1])]),
        ("list_eval_partition.txt", "2.jpg 2\n", [("2.jpg", None, "test", [])]),
        ("dataset.json", '{"labels": [["a.png", 3]]}', [("a.png", 3, None, [])]),
        ("dataset.json", '{"labels": [["a.png", [1, 0.5]]]}', [("a.png", None, None, [1, 0.5])]),
        ("a.json", '{"a.png": "cat"}', [("a.png", "cat", None, [])]),
        ("a.jsonl", '{"file_name": "a", "label": 1}\n{"label": 0, "file_name": "b"}',
         [("a", 1, None, []), ("b", 0, None, [])]),
    ],
)  # fmt: skip
def test_columns_are_found_without_flags(table_of, name, content, expected):
    assert rows(table_of(content, name)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "1\nlefteye_x lefteye_y righteye_x righteye_y nose_x nose_y leftmouth_x leftmouth_y "
                  "rightmouth_x rightmouth_y\na.jpg 0 1  2 3 4 5 6 7 8 9\n"),
        ("a.csv", "file,x1,x2,x3,x4,x5,y1,y2,y3,y4,y5\na.jpg,0,2,4,6,8,1,3,5,7,9\n"),
        ("a.lst", "0\ta.jpg\t4\t50\t50\t90\t90\t0\t2\t4\t6\t8\t1\t3\t5\t7\t9\n"),
    ],
)  # fmt: skip
def test_landmarks_come_as_x_and_y_of_each_point(table_of, name, content):
    (row,) = table_of(content, name).rows()
    assert (row.landmarks, row.attributes) == (list(range(10)), [])


@pytest.mark.parametrize(
    ("array", "labels", "attributes"),
    [
        ([4, 2], [4, 2], [[], []]),
        ([[0.0, 1], [1, 0]], [1, 0], [[], []]),
        ([[1, 1], [1, 0]], [None] * 2, [[1, 1], [1, 0]]),
    ],
)
def test_an_array_holds_labels_one_hot_rows_or_attributes(table_of, tmp_path, array, labels, attributes):
    np.save(tmp_path / "a.npy", np.array(array))
    assert [(row[1], row[3]) for row in rows(table_of(None, "a.npy"))] == list(
        zip(labels, attributes, strict=True)
    )


def test_a_zip_gives_its_dataset_json(table_of, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("dataset.json", json.dumps({"labels": [["a.png", 3]]}))
    assert rows(table_of(None, "a.zip")) == [("a.png", 3, None, [])]


def test_flags_name_columns_by_title_or_number(table_of):
    table = table_of("a,b,c,d,e\nx,y,p,1,2\n", path_column="B", label_column="3", attribute_columns="e")
    assert rows(table) == [("y", "p", None, [2])]


def test_a_blank_attribute_is_nan(table_of):
    assert math.isnan(rows(table_of("file,a,b\nx.jpg,,1\ny.jpg,1,0\n"))[0][3][0])


@pytest.mark.parametrize("end", ["", "\x1a", "\0" * 3])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_one_accent_settles_the_encoding_wherever_it_stands(table_of, plain_rows, encoding, end):
    content = "plain.jpg,tea\n" * plain_rows + f"a_long_name.jpg,café\n{end}"
    assert rows(table_of(content.encode(encoding)))[-1][1] == "café"


@pytest.mark.parametrize(
    ("title", "cells", "expected"),
    [
        ("part", "0 1 2", "train validation test"),
        ("part", "0.0 2.0", "train test"),
        ("part", "1 2 3", "fold1 fold2 fold3"),
        ("kfold", "0 1 2", "fold0 fold1 fold2"),
        ("part", "0 " * 1500 + "4", "fold0 " * 1500 + "fold4"),
        ("fold", "0 1 test", "fold0 fold1 test"),
    ],
    ids=range(6),
)
def test_numbers_are_three_splits_only_where_they_cannot_be_folds(table_of, title, cells, expected):
    content = f"file,{title}\n" + "".join(f"{at}.jpg,{cell}\n" for at, cell in enumerate(cells.split()))
    table = table_of(content, split_column=title)
    assert [row.split for row in table.rows()] == expected.split()
    assert f"{cells.split()[0]} is {expected.split()[0]}" in table.notices[-1]


@pytest.mark.parametrize("before", ["", "{}\n"])
def test_deeply_nested_json_is_refused(table_of, before):
    with pytest.raises(UsageError, match="nested too deeply"):
        table_of(before + "[" * 200_000 + "]" * 200_000, name="deep.json")


@pytest.mark.parametrize(
    "content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(range(256)) * 9, bytes(99)], ids=range(3)
)
def test_binary_data_is_refused(table_of, content):
    with pytest.raises(UsageError, match=r"is not (UTF-8 )?text"):
        table_of(content)


@pytest.mark.parametrize("content", ["a.jpg,cat\n", "a.jpg,café\n"])
def test_unicode_is_no_guess(table_of, content):
    assert not any("--label_encoding" in notice for notice in table_of(content).notices)


def test_a_guessed_encoding_is_reported_and_can_be_named(table_of):
    content = "a.jpg,кот\n".encode("cp1251")
    assert "--label_encoding" in table_of(content).notices[0]
    assert rows(table_of(content, label_encoding="cp1251"))[0][1] == "кот"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, {}, "There is no file"),
        ("file,label\n", {}, "has no rows"),
        (b"PK\3\4", {}, "Save the table as CSV"),
        ("file,kind,colour\na.jpg,cat,red\n", {}, "any of kind, colour. Give --label_column"),
        (CLEAN, {"label_column": "lable"}, "no such column.*Did you mean label"),
        ("file,label\na.jpg,x\nb.jpg,y\nc.jpg,x,y\n", {}, "line 4: 3 cells"),
        ('file,label\na.jpg,"x\nb.jpg,y\nc.jpg,z\n', {}, "line 2: a quotation mark"),
        ("file,a,b\nx.jpg,1,0\ny.jpg,1,0\nz.jpg,1,o\n", {}, "line 4: 'o' in b is not a number"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(table_of, content, flags, message):
    with pytest.raises(UsageError, match=message):
        table_of(content, **flags)
