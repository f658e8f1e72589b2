import json
import zipfile

import numpy as np
import pytest

from beam_pipelines import UsageError
from beam_pipelines.format.arrow import to_list
from beam_pipelines.meaning.classes import as_label
from beam_pipelines.meaning.wishes import require_columns
from beam_pipelines.options import Options
from beam_pipelines.tables.labels import cast_sheets, make_tables
from beam_pipelines.tables.opening import read_sheet
from beam_pipelines.tables.sheet import LINE, Reading, column
from beam_pipelines.tables.table import ATTRIBUTE, LABEL, LANDMARKS, NAME, SPLIT, TEXT

CLEAN = "file,label,split,score\na/007.jpg,café,train,0.5\na/b c.jpg,big dog,val,-2\n"
ROWS = [("a/007.jpg", "café", "train", [0.5]), ("a/b c.jpg", "big dog", "val", [-2.0])]


@pytest.fixture
def table_of(tmp_path):
    def make(content, name="labels.csv", **flags):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        options = Options.from_flags(label_file=path, **flags)
        titles = [flags[name] for name in flags if name.endswith("_column")]
        sheet = read_sheet(
            str(path), Reading(flags.get("label_encoding"), flags.get("label_delimiter"), titles)
        )
        require_columns(options, {name: sheet.titles})
        return make_tables(cast_sheets([sheet], options, {}), options)[0]

    return make


def cells(table, name):
    """In the order of the file."""
    found = [
        pair
        for batch in table.rows
        for pair in zip(to_list(batch[LINE]), to_list(column(batch, name)), strict=True)
    ]
    return [cell for _, cell in sorted(found, key=lambda pair: pair[0])]


def rows(table):
    names, labels, splits = (cells(table, name) for name in (NAME, LABEL, SPLIT))
    numbers = [cells(table, name) for name in table.rows.types if name.startswith(ATTRIBUTE)]
    return [
        (name or "", as_label(label) if isinstance(label, str) else label, split, attributes)
        for name, label, split, *attributes in zip(names, labels, splits, *numbers, strict=True)
    ]


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN.encode(name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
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
    table = table_of(content, name)
    assert (cells(table, LANDMARKS), rows(table)[0][3]) == ([list(range(10))], [])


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


def test_a_blank_attribute_is_no_value(table_of):
    assert rows(table_of("file,a,b\nx.jpg,,1\ny.jpg,1,0\n"))[0][3] == [None, 1]


@pytest.mark.parametrize("end", ["", "\x1a", "\0" * 3])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_an_accent_is_read_or_asked_about_wherever_it_stands(table_of, plain_rows, encoding, end):
    content = ("plain.jpg,tea\n" * plain_rows + f"a_long_name.jpg,café\n{end}").encode(encoding)
    if encoding != "utf-8":
        with pytest.raises(UsageError, match='--label_encoding cp1252 +# reads ".*é'):
            table_of(content)
    assert rows(table_of(content, label_encoding="cp1252"))[-1][1] == "café"


@pytest.mark.parametrize(
    ("title", "written", "expected"),
    [
        ("partition", "0 1 2", "train validation test"),
        ("partition", "0.0 2.0", "train test"),
        ("part", "1 2 3 4", "fold1 fold2 fold3 fold4"),
        ("kfold", "0 1 2", "fold0 fold1 fold2"),
        ("part", "0 " * 1500 + "1 2 4", "fold0 " * 1500 + "fold1 fold2 fold4"),
        ("fold", "0 1 test", "fold0 fold1 test"),
    ],
    ids=range(6),
)
def test_numbers_are_splits_or_folds_where_the_title_or_their_count_says_so(
    table_of, title, written, expected
):
    content = f"file,{title}\n" + "".join(f"{at}.jpg,{cell}\n" for at, cell in enumerate(written.split()))
    assert cells(table_of(content, split_column=title), SPLIT) == expected.split()


def test_other_numbers_of_splits_are_asked_about(table_of):
    content = "file,split\na.jpg,1\nb.jpg,2\n"
    with pytest.raises(UsageError, match="--split_names 1=train,2=test"):
        table_of(content)
    assert cells(table_of(content, split_names="1=test,2=train"), SPLIT) == ["test", "train"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('950 "1,234" "12,500"', [950, 1234, 12500]),
        ('"1,234.5" 0.25 "1,234"', [1234.5, 0.25, 1234]),
        ('"1.234,5" "0,25" 1.234', [1234.5, 0.25, 1234]),
        ('"1\xa0234,5" 7', [1234.5, 7]),
        ("1.125 2.375", [1.125, 2.375]),
        ("1 1.125 0.5", [1, 1.125, 0.5]),
        ("\u22121 \uff12 1e3 yes", [-1, 2, 1000, 1]),
    ],
)
def test_numbers_are_read_by_their_column(table_of, written, expected):
    content = "file,label,price\n" + "".join(
        f"{at}.jpg,x,{cell}\n" for at, cell in enumerate(written.split(" "))
    )
    assert cells(table_of(content), f"{ATTRIBUTE}price") == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("file,label\na.jpg,EU\nb.jpg,NA\n", ["EU", "NA"]),
        ("file,label\na.jpg,cat\nb.jpg,NA\nc.jpg,\n", ["cat", "NA", None]),
        ("file,label\na.jpg,cat\nb.jpg,NA\n", ["cat", None]),
        ("file,label\na.jpg,1\nb.jpg,NA\n", [1, None]),
        ("file,label\na.jpg,red\xa0fox\nb.jpg,red fox\n", ["red fox", "red fox"]),
    ],
)
def test_na_is_a_name_where_the_column_shows_it(table_of, content, expected):
    assert [row[1] for row in rows(table_of(content))] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('file\tcaption\na.jpg\t"Open" says the sign\nb.jpg\t"never closed\n',
         ['"Open" says the sign', '"never closed']),
        ('file\tcaption\na.jpg\t"""Open"" it says"\nb.jpg\tplain\n', ['"Open" it says', "plain"]),
        ('file,caption\na.jpg,"a door\nat dusk, from afar\n"\nb.jpg,a 5" nail\n',
         ["a door\nat dusk, from afar", 'a 5" nail']),
        ('file, caption\na.jpg, "one, two"\nb.jpg, "three"\n', ["one, two", "three"]),
        ("# file: caption: more\na.jpg: a pot, 2 lids and a spoon\nb.jpg: a tall blue pot\n"
         "c.jpg: a train in the sun\n",
         ["a pot, 2 lids and a spoon", "a tall blue pot", "a train in the sun"]),
    ],
)  # fmt: skip
def test_captions_keep_their_quotation_marks_and_lines(table_of, content, expected):
    assert cells(table_of(content), TEXT) == expected


def test_rows_of_other_widths_keep_their_places_in_a_large_file(table_of):
    lines = [
        f"{at}.jpg,{at % 7}{',' * (at % 1000 == 0)}\n" + "# note\n" * (at % 999 == 0) for at in range(200_000)
    ]
    assert [row[:2] for row in rows(table_of("".join(lines)))] == [
        (f"{at}.jpg", at % 7) for at in range(200_000)
    ]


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


def test_the_likeliest_code_page_is_offered_first(table_of):
    content = "a.jpg,рыжий кот\n".encode("cp1251")
    with pytest.raises(UsageError, match='one of:\n  --label_encoding cp1251 +# reads "рыжий кот"'):
        table_of(content)
    assert rows(table_of(content, label_encoding="cp1251"))[0][1] == "рыжий кот"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, {}, "There is no file"),
        ("file,label\n", {}, "has no rows"),
        (b"PK\3\4", {}, "Save the table as CSV"),
        ("file,kind,colour\na.jpg,cat,red\n", {}, "--label_column kind +# such as cat"),
        ("file,a,b\nx.jpg,1,950\ny.jpg,0,1.234\n", {}, "1.234 in b may be a fraction"),
        ("file,label\na.jpg," + "x" * 2_000_000, {}, "a line of over"),
        (CLEAN, {"label_column": "lable"}, "no such column.*Did you mean label"),
        ("file,label\na.jpg,x\nb.jpg,y\nc.jpg,x,y\n", {}, "line 4: 3 cells"),
        ('file,label\na.jpg,"x\nb.jpg,y\nc.jpg,z\n', {}, "line 2: a quotation mark"),
        ("file,a,b\nx.jpg,1,0\ny.jpg,1,0\nz.jpg,1,o\n", {}, "line 4: 'o' in b is not a number"),
    ],
    ids=range(10),
)
def test_an_unusable_file_is_refused_with_the_cause(table_of, content, flags, message):
    with pytest.raises(UsageError, match=message):
        table_of(content, **flags)
