"""Tables that settle their meaning are read so, and the others are asked about. Each choice is followed."""

import json

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.questions import split_question
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.inputs import image_bytes, write_files
from tests.outputs import convert

COUNT = 20


def csv(**columns):
    """Each column repeats its values."""
    rows = ([f"{n}.jpg", *(f'"{cells[n % len(cells)]}"' for cells in columns.values())] for n in range(COUNT))
    return "".join(",".join(row) + "\n" for row in (["file", *columns], *rows))


@pytest.fixture
def converted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "in", {f"{number}.jpg": image_bytes(number) for number in range(COUNT)})

    def run(text, name="t.csv", flag="label_file", **flags):
        (tmp_path / name).write_text(text)
        job = job_for("in", "out", order="source", **{flag: name}, **flags)
        job.work.claim()
        run_stages(job)
        return open_dataset("out")

    return run


def sizes(dataset):
    return {name: len(open_dataset("out", split=name)) for name in dataset.manifest.splits}


@pytest.mark.parametrize(
    ("columns", "offered"),
    [
        ({"label": "ab", "usage": ["Casual", "Sports"]}, "--split_column none"),
        ({"level": range(5), "eye": ["left", "right"]}, "--label_column level"),
        ({"labels": ["cat|dog", "cat", "dog"]}, "--label_separator |"),
        ({"labels": ["['cat', 'dog']", "['cat']", "['dog']"]}, "--label_separator ,"),
        ({"tags": ["clear primary", "haze primary", "cloudy"]}, "--label_separator  "),
        ({"split": ["train", "test", ""]}, "--split_names blank=train"),
        ({"label": [1.5, *range(COUNT)]}, "--stored_labels attributes"),
        ({"Id": ["w_1", "w_2"]}, "--label_column Id"),
        ({"split": [1, 2]}, "--split_names 1=train,2=test"),
        ({"target": range(18, 90, 3)}, "--label_column none"),
        ({"label_source": ["expert", "crowd"], "diagnosis": "abc"}, "--label_column diagnosis"),
        ({"predicted_label": "ab", "truth": "ba"}, "--label_column truth"),
        ({"patient_id": [f"P{n}" for n in range(5)], "subject": "abc"}, "--label_column none"),
        (
            {"label": "ab", "age": [30, 40, "50+"], "mass": [1.5], "day": [1, 2, "?"]},
            "--attribute_columns mass",
        ),
    ],
)
def test_what_a_table_does_not_settle_is_asked(converted, columns, offered):
    with pytest.raises(UsageError) as refusal:
        converted(csv(**columns))
    assert offered in [" ".join(each.flags) for each in split_question(str(refusal.value))[1]]


@pytest.mark.parametrize(
    ("columns", "classes"),
    [
        ({"label": ["golden retriever", "labrador retriever", "pug"]}, 3),
        ({"label": ["red car", "blue car", "red truck", "blue truck"]}, 4),
        ({"label_confidence": [0.5, 0.25], "species": "ab"}, 2),
        ({"species": "ab", "age": range(4), "smiling": [0, 1]}, 2),
        ({"patient_id": range(5)}, 0),
        ({"age": range(5)}, 0),
    ],
)
def test_what_a_table_settles_is_not_asked(converted, columns, classes):
    assert len(converted(csv(**columns)).classes) == classes


@pytest.mark.parametrize(
    ("columns", "flags", "expected"),
    [
        ({"is_test": "NNNY"}, {}, {"train": 15, "test": 5}),
        ({"split": ["", "", "", "val"]}, {}, {"train": 15, "val": 5}),
        ({"split": ["train", ""]}, {"split_names": "blank=test"}, {"train": 10, "test": 10}),
    ],
)
def test_splits_from_answers_and_blanks(converted, columns, flags, expected):
    assert sizes(converted(csv(**columns), **flags)) == expected


def test_json_lists_under_the_names_of_splits_are_splits(converted):
    names = [f"{number}.jpg" for number in range(COUNT)]
    dataset = converted(json.dumps({"train": names[5:], "test": names[:5]}), "t.json")
    assert sizes(dataset) == {"train": 15, "test": 5} and not dataset.classes


def test_lists_as_pandas_saves_them_are_tags(converted):
    dataset = converted(csv(labels=["['cat', 'dog']", "['dog']", "[]"]), label_separator=",")
    tags = {record.key: list(record.attributes) for record in dataset}
    assert [tags[f"{number}.jpg"] for number in range(3)] == [[1, 1], [0, 1], [0, 0]]


def test_labels_from_one_fit_a_list_of_as_many_names(converted, tmp_path):
    (tmp_path / "names.txt").write_text("rose\nlily\niris\n")
    dataset = converted(csv(label=[1, 2, 3]), class_file="names.txt")
    names = {record.key: dataset.classes[record.label] for record in dataset}
    assert [names[f"{number}.jpg"] for number in range(3)] == ["rose", "lily", "iris"]


BOXES = "filename,cell_type,site,xmin,ymin,xmax,ymax\n0.jpg,red,x,1,1,4,4\n0.jpg,white,x,2,2,5,5\n"
BOXES += "1.jpg,red,y,1,1,4,4\n"


@pytest.mark.parametrize(("flags", "names"), [({}, ["red", "white"]), ({"label_column": "site"}, ["x", "y"])])
def test_the_class_of_a_box_may_have_any_title(converted, flags, names):
    assert list(converted(BOXES, flag="annotations", **flags).manifest.object_classes.values()) == names


def test_names_that_are_equal_within_each_image_may_be_no_classes_of_boxes(converted):
    with pytest.raises(UsageError, match="class of a box could be in cell_type, site"):
        converted(BOXES.replace("white", "red"), flag="annotations")


def test_boxes_given_as_labels_lead_to_the_right_flag(converted):
    with pytest.raises(UsageError, match="give it as --annotations"):
        converted(BOXES, label_column="site")


def test_a_missing_image_leaves_its_namesake_in_another_split_alone(tmp_path):
    names = ["train/1.jpg", "train/2.jpg", "test/1.jpg", "test/3.jpg"]
    write_files(tmp_path / "in", {name: image_bytes(seed) for seed, name in enumerate(names)})
    (table := tmp_path / "train.csv").write_text("file,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat\n")
    manifest = convert(tmp_path / "in", tmp_path / "out", label_file=table, max_rejects=1)
    assert (manifest.written, manifest.rejected) == (4, 1)
    assert {record.label for record in open_dataset(tmp_path / "out", split="test")} == {-1}


def test_a_table_that_misses_an_image_is_offered_but_no_sample_submission(tmp_path):
    files = {f"{number}.jpg": image_bytes(number) for number in range(COUNT + 1)}
    tables = dict.fromkeys(["a_submission.csv", "labels.csv"], csv(label="ab").encode())
    [unused] = convert(write_files(tmp_path / "in", files | tables), tmp_path / "out").unused
    assert unused.remedy.endswith("labels.csv") and "submission" not in unused.remedy


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test test_labels",
        "X_train Y_train X_test y_test",
        "X_train y_train X_val y_valid",
        "xtrain ytrain xtest ytest",
    ],
)
def test_each_split_of_arrays_has_its_labels_however_they_are_spelled(tmp_path, names):
    images = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    arrays = images[:4], [0, 1, 0, 1], images[4:], [1, 0]
    np.savez(tmp_path / "a.npz", **dict(zip(names.split(), arrays, strict=True)))
    splits = convert(tmp_path / "a.npz", tmp_path / "out", order="source").splits
    labels = [[record.label for record in open_dataset(tmp_path / "out", split=name)] for name in splits]
    assert labels == [[0, 1, 0, 1], [1, 0]]
