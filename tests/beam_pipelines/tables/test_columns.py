"""Captions, kept columns, groups and lists of labels."""

import json
import random

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.sources.base import Entry
from tests.inputs import Listed, image_bytes, write_files
from tests.outputs import convert

ABC = "a.jpg b.jpg c.jpg"
SENTENCES = ["A dog runs on the beach", "Two cats sleep in a box", "Eine Brücke über den Fluss"]


def table(header, *cells, delimiter=","):
    rows = [delimiter.join(pair) for pair in zip(ABC.split(), cells, strict=True)]
    return {"t.csv": "\n".join([header, *reversed(rows)]).lstrip() + "\n"}


@pytest.mark.parametrize(
    "files",
    [
        table("file,caption", *SENTENCES),
        table("file,Prompt", *SENTENCES),
        table("Bild,Beschreibung", *SENTENCES),
        table("", *SENTENCES, delimiter="\t"),
        table("", *SENTENCES, delimiter=" "),
        {"t.json": json.dumps(dict(zip(ABC.split(), SENTENCES, strict=True)))},
    ],
)
def test_captions_become_text_and_never_classes(planned, files):
    found = planned(ABC, files)
    assert list(found.of("text").values()) == SENTENCES
    assert found.plan.num_classes == 0


def test_a_caption_may_open_a_row_with_a_hashtag(planned):
    found = planned("a.jpg b.jpg", {"t.csv": 'caption,file\n#cat,a.jpg\n"NA",b.jpg\n'})
    assert found.of("text") == {"a.jpg": "#cat", "b.jpg": "NA"}


def test_several_captions_of_an_image_are_its_lines(planned):
    found = planned("a.jpg b.jpg", {"t.csv": "image,caption\na.jpg,one\nb.jpg,\na.jpg,two\na.jpg,one\n"})
    assert found.of("text") == {"a.jpg": "one\ntwo", "b.jpg": None}


def test_two_columns_of_captions_are_asked_about(planned):
    files = table("file,caption,prompt", "a,x", "b,y", "c,z")
    with pytest.raises(UsageError, match=r"--text_column caption .*\n  --text_column prompt"):
        planned(ABC, files)
    found = planned(ABC, files, text_column="prompt")
    assert list(found.of("text").values()) == ["x", "y", "z"]
    assert [(one.example, one.remedy) for one in found.plan.unused] == [
        ("caption", "--keep_columns caption, or --text_column caption")
    ]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["9007199254740993", "-1", ""], "int64", [9007199254740993, -1, None]),
        (["16777217.0", "NaN", "3.0"], "int64", [16777217, None, 3]),
        (["True", "false", "NA"], "int64", [1, 0, None]),
        (["007", "7", "70"], "text", ["007", "7", "70"]),
        (["1", "2", "9" * 30], "text", ["1", "2", "9" * 30]),
        (["no", "NA", "yes"], "text", ["no", "NA", "yes"]),
        (["1", "2.5", "1e3"], "float", [1.0, 2.5, 1000.0]),
        (["1", "2", "x"], "text", ["1", "2", "x"]),
    ],
)
def test_a_kept_column_gets_the_type_that_holds_all_of_it(planned, cells, kind, values):
    found = planned(ABC, table("file,label,extra", *(f"cat,{cell}" for cell in cells)), keep_columns="extra")
    assert (found.schema, found.column("extra")) == ({"extra": kind}, values)
    assert found.plan.attribute_names == []


def test_a_column_has_one_type_in_all_files(planned):
    files = {"train.csv": "file,zip\na.jpg,10115\n", "val.csv": "file,zip\nb.jpg,01067\n"}
    assert planned("a.jpg b.jpg", files, keep_columns="all").column("zip") == ["10115", "01067"]


def test_identifiers_never_become_floats_however_late_they_show(planned):
    rows = "".join(f"gone{row}.jpg,cat,1,2,3,4\n" for row in range(1500))
    files = {"t.csv": f"file,label,age,patient_id,serial,code\n{rows}a.jpg,cat,31,5,20240100017,042\n"}
    found = planned("a.jpg", files)
    assert found.samples["a.jpg"].columns == {"patient_id": 5, "serial": 20240100017, "code": "042"}
    assert (found.plan.attribute_names, found.samples["a.jpg"].attributes.tolist()) == (["age"], [31])


def test_kept_columns_never_pass_for_annotations(planned):
    found = planned("a.jpg", {"t.csv": "file,label,mask,_id\na.jpg,cat,worn,x1\n"}, keep_columns="all")
    assert found.samples["a.jpg"].columns == {"column_mask": "worn", "column__id": "x1"}


def test_rows_that_disagree_about_a_kept_column_are_refused(planned):
    with pytest.raises(UsageError, match=r"a\.jpg is listed twice, with different values of site"):
        planned("a.jpg", {"t.csv": "file,label,site\na.jpg,cat,x\na.jpg,cat,y\n"}, keep_columns="site")


def test_a_flag_that_names_no_column_is_refused(planned):
    with pytest.raises(UsageError, match=r"--group_column patint: .* Did you mean patient\?"):
        planned("a.jpg", {"t.csv": "file,label,patient\na.jpg,cat,x\n"}, group_column="patint")
    with pytest.raises(UsageError, match="the input has no columns"):
        planned("a.jpg", text_column="caption")


def test_no_group_straddles_folds(planned):
    dice = random.Random(0)
    patients = {f"{number}.jpg": f"2024{dice.randrange(12):07}" for number in range(40)}
    rows = "".join(f"{name},{dice.randrange(2)},{patient}\n" for name, patient in patients.items())
    found = planned(" ".join(patients), {"t.csv": "file,label,who\n" + rows}, group_column="who", folds=3)
    folds = [{patients[key] for key in keys} for keys in found.splits().values()]
    assert (len(folds), sum(map(len, folds))) == (3, len(set(patients.values())))
    assert found.of("columns") == {name: {"who": int(patient)} for name, patient in patients.items()}


def test_a_column_of_fold_numbers_gives_folds(planned):
    found = planned(ABC, table("file,label,kfold", "cat,1", "dog,0", "cat,1"))
    assert found.splits() == {"fold0": ["b.jpg"], "fold1": ["a.jpg", "c.jpg"]}


@pytest.mark.parametrize(
    ("files", "separator"),
    [
        (table("file,tags", "sea|sky", "", "sky | boat"), "|"),
        (table("file,labels", "sea sky", "", "sky  boat"), "space"),
        ({"t.csv": "file,label\nc.jpg,sky\na.jpg,sea\nb.jpg,\nc.jpg,boat\na.jpg,sky\n"}, ";"),
        ({"t.json": '{"a.jpg": ["sea", "sky"], "b.jpg": [], "c.jpg": ["sky", "boat"]}'}, None),
    ],
)
def test_several_labels_become_attributes(planned, files, separator):
    found = planned(ABC, files, label_separator=separator)
    assert (found.plan.attribute_names, found.plan.num_classes) == (["boat", "sea", "sky"], 0)
    assert np.array(list(found.of("attributes").values())).tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 1]]


FIELDS = [
    {"caption": "one", "id": 2**60 + 1, "kind": "cat", "box": np.array([1, 2]), "meta": {"a": 1}, "fold": 1},
    None,
    {"caption": "three", "id": 7, "kind": "dog", "box": [0.5], "fold": 0},
]


def source(fields):
    return [Listed([Entry(key, fields=own) for key, own in zip("abc", fields, strict=True)])]


def test_a_sources_own_fields_are_a_table(planned):
    found = planned("x.jpg", sources=source(FIELDS), keep_columns="id,box,meta", split_names="blank=train")
    assert list(found.of("text").values()) == ["one", None, "three"]
    assert found.schema == {"id": "int64", "box": "float[n]", "meta": "text"}
    assert (found.column("id"), found.column("meta")[0]) == ([2**60 + 1, None, 7], '{"a": 1}')
    assert found.splits() == {"fold0": ["c"], "fold1": ["a"], "train": ["b"]}
    assert [(one.kind, one.example) for one in found.plan.unused] == [("column of the input", "kind")]


def test_a_label_file_comes_before_own_fields(planned):
    files = {"t.csv": "key,text\na,mine\nb,\nc,also\n"}
    found = planned("x.jpg", files, sources=source([{"text": "own", "kind": "cat"}] * 3), keep_columns="kind")
    assert (list(found.of("text").values()), found.column("kind")) == (["mine", None, "also"], ["cat"] * 3)


def test_names_of_objects_in_own_fields_are_ranked(planned):
    boxes = np.array([[0, 0, 4, 4], [1, 1, 3, 3]], np.float32)
    names = [["dog", "cat"], [], ["dog"]]
    fields = [{"objects/box": boxes[: len(each)], "objects/label": each} for each in names]
    found = planned("x.jpg", sources=source(fields))
    assert [labels.tolist() for labels in found.column("objects/label")] == [[1, 0], [], [1]]
    assert found.schema == {"objects/box": "float[n, 4]", "objects/label": "int64[n]"}


def test_each_face_of_a_photo_is_a_sample(planned):
    titles = ",".join(f"{axis}{point}" for point in range(1, 6) for axis in "xy")
    rows = "".join(
        f"{name}.jpg,{who}{f',{at}' * 10}\n" for name, who, at in ("bx1", "ay2", "bz3", "bx1", "cy4")
    )
    files = {"faces.csv": f"file,label,{titles}\n{rows}", **table("file,caption", *SENTENCES)}
    found = planned(ABC, files, dedupe=False)
    assert found.classes() == {"a.jpg": "y", "b.jpg": "x", "b.jpg#2": "z", "c.jpg": "y"}
    assert [points[0, 0] for points in found.of("landmarks").values()] == [2, 1, 3, 4]
    assert list(found.of("text").values()) == [*SENTENCES[:2], *SENTENCES[1:]]
    assert all(found.of("data").values())


def test_columns_come_back_from_a_whole_job(tmp_path):
    write_files(tmp_path / "in", {f"{number}.jpg": image_bytes(number) for number in range(30)})
    rows = "".join(f"{number}.jpg,photo {number},{2**40 + number}\n" for number in reversed(range(30)))
    (tmp_path / "t.csv").write_text("file,caption,serial\n" + rows)
    convert(tmp_path / "in", tmp_path / "out", label_file=tmp_path / "t.csv", keep_columns="serial")
    assert {record.key: (record.text, record.columns) for record in open_dataset(tmp_path / "out")} == {
        f"{number}.jpg": (f"photo {number}", {"serial": 2**40 + number}) for number in range(30)
    }
