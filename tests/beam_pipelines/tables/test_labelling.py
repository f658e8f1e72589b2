"""Label files, patterns and class files in whole jobs."""

import json
import zipfile

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from tests.beam_pipelines.stages.by_hand import job_for, planned_samples, run_stages
from tests.inputs import image_bytes, write_files
from tests.outputs import convert, rejects, tf_records


@pytest.fixture
def job_of(tmp_path):
    def make(images, *tables, **flags):
        write_files(tmp_path / "in", {name: image_bytes(seed) for seed, name in enumerate(images.split())})
        write_files(tmp_path, {name: text.encode() for name, text in tables})
        files = [tmp_path / name for name, _ in tables]
        job = job_for(tmp_path / "in", tmp_path / "out", label_file=files, order="source", **flags)
        job.work.claim()
        return job

    return make


@pytest.fixture
def dataset_of(job_of, tmp_path):
    def make(*arguments, **flags):
        run_stages(job_of(*arguments, **flags))
        return open_dataset(tmp_path / "out")

    return make


def named(dataset):
    return {record.key: dataset.classes[record.label] for record in dataset}


def test_missing_files_are_rejects_and_unlisted_images_are_filtered(dataset_of, tmp_path):
    dataset = dataset_of("a.jpg b.jpg c.jpg", ("t.csv", "b,dog\ngone,ant\na,cat\n"))
    manifest = dataset.manifest
    assert (named(dataset), dataset.classes) == ({"a.jpg": "cat", "b.jpg": "dog"}, ["cat", "dog"])
    assert (manifest.samples, manifest.written, manifest.rejected) == (4, 2, 1)
    assert manifest.filtered_by == {"having no row in t.csv": 1}
    assert rejects(tmp_path / "out") == {"gone": "listed in t.csv, but not in the input"}


def test_celebas_four_lists_are_joined(job_of):
    points = "lefteye_x lefteye_y righteye_x righteye_y nose_x nose_y leftmouth_x leftmouth_y rightmouth_x"
    job = job_of(
        "1.png 2.png",
        ("identity.txt", "2.jpg 5\n1.jpg 9\n"),
        ("attr.txt", "2\nBald Young\n1.jpg -1 1\n2.jpg 1 1\n"),
        ("marks.txt", f"2\n{points} rightmouth_y\n1.jpg 0 1 2 3 4 5 6 7 8 9\n2.jpg{' 7' * 10}\n"),
        ("list_eval_partition.txt", "1.jpg 0\n2.jpg 1\n"),
    )
    first, second = planned_samples(job)
    assert [(s.label, s.training, s.attributes.tolist()) for s in (first, second)] == [
        (9, True, [-1, 1]),
        (5, False, [1, 1]),
    ]
    assert first.landmarks.dtype == np.float32
    assert first.landmarks.tolist() == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]


def test_files_with_the_same_columns_continue_each_other(dataset_of):
    dataset = dataset_of("a.jpg b.jpg", ("1.txt", "a.jpg dog\n"), ("2.txt", "b.jpg cat\n"))
    assert named(dataset) == {"a.jpg": "dog", "b.jpg": "cat"}


def test_an_image_with_two_labels_is_refused_but_a_repeated_row_is_not(dataset_of):
    with pytest.raises(UsageError, match=r"t.csv, line \d: a.jpg is listed twice, with different labels"):
        dataset_of("a.jpg", ("t.csv", "a.jpg,x\na.jpg,y\n"))
    assert len(dataset_of("a.jpg", ("t.csv", "a.jpg,x\na.jpg,x\n"))) == 1


def test_rows_without_names_follow_the_samples_and_must_be_as_many(dataset_of):
    with pytest.raises(UsageError, match="1 rows for 2 samples"):
        dataset_of("x/a.jpg y/b.jpg", ("t.csv", "0.5,1\n"))
    dataset = dataset_of("x/a.jpg y/b.jpg", ("t.csv", "0.5,1\n2.5,0\n"))
    assert [(record.label, list(record.attributes)) for record in dataset] == [(0, [0.5, 1]), (1, [2.5, 0])]


def test_a_pattern_takes_the_label_from_the_key(dataset_of):
    dataset = dataset_of("dog.1.jpg cat.2.jpg 3.jpg", label_regex=r"([a-z]+)\.\d")
    assert named(dataset) == {"cat.2.jpg": "cat", "dog.1.jpg": "dog"}
    assert dataset.manifest.filtered_by == {"--label_regex": 1}


def test_a_class_file_fixes_the_ids_and_filters_other_classes(dataset_of, tmp_path):
    (tmp_path / "classes.txt").write_text("dog\r\nunseen\r\n\r\ncat \r\n", encoding="utf-8-sig")
    dataset = dataset_of("ant/1.jpg cat/1.jpg dog/1.jpg", class_file=tmp_path / "classes.txt")
    assert ([record.label for record in dataset], dataset.classes) == ([2, 0], ["dog", "unseen", "cat"])
    assert dataset.manifest.filtered_by == {"--class_file": 1}


def test_a_class_file_names_integer_labels(dataset_of, tmp_path):
    (tmp_path / "classes.txt").write_text("dog\ncat\n")
    dataset = dataset_of("a.jpg b.jpg", ("t.txt", "a 1\nb 0\n"), class_file=tmp_path / "classes.txt")
    assert named(dataset) == {"a.jpg": "cat", "b.jpg": "dog"}


@pytest.mark.parametrize("given", [True, False])
def test_a_dataset_json_is_used_and_a_change_in_it_makes_another_job(tmp_path, given):
    root = write_files(tmp_path / "in", {"00000/a.png": image_bytes(0)})
    flags = {"label_file": root / "dataset.json"} if given else {}
    (root / "dataset.json").write_text(json.dumps({"labels": [["00000/a.png", 3]]}))
    assert convert(root, tmp_path / "out", **flags) == convert(root, tmp_path / "out", **flags)
    assert open_dataset(tmp_path / "out")[0].label == 3
    (root / "dataset.json").write_text(json.dumps({"labels": [["00000/a.png", 10]]}))
    with pytest.raises(UsageError, match="--overwrite"):
        convert(root, tmp_path / "out", **flags)


@pytest.mark.parametrize(
    "content",
    ['{"labels": ["cat"]}', '{"labels": {"0": "liver"}, "name": "x"}', '{"a": 1}\n{"a": 2}', "[" * 200_000],
    ids=range(4),
)
def test_another_programs_dataset_json_is_passed_over(tmp_path, content):
    root = write_files(tmp_path / "in", {"cat/a.png": image_bytes(0), "dataset.json": content.encode()})
    assert convert(root, tmp_path / "out").classes == ["cat"]


def test_a_dataset_json_that_is_cut_short_is_refused(tmp_path):
    root = write_files(
        tmp_path / "in", {"0/a.png": image_bytes(0), "dataset.json": b'{"labels": [["0/a.png", 3], ["0'}
    )
    with pytest.raises(UsageError, match="not a list of labels"):
        convert(root, tmp_path / "out")


@pytest.mark.parametrize(("order", "expected"), [("source", [0, 1, 10, 2]), ("numeric", [0, 1, 2, 10])])
def test_rows_in_order_can_follow_the_numbers_in_the_names(dataset_of, order, expected):
    files = "0.png 1.png 2.png 10.png", ("t.csv", "label\na\nb\nc\nd\n")
    with pytest.raises(UsageError, match=f"--label_order {order}"):
        dataset_of(*files)
    dataset = dataset_of(*files, label_order=order)
    assert named(dataset) == {f"{number}.png": label for number, label in zip(expected, "abcd", strict=True)}


def test_padded_numbers_have_one_order(dataset_of):
    dataset = dataset_of("02.png 10.png a10b.png a9c.png", ("t.csv", "label\na\nb\nc\nd\n"))
    assert list(named(dataset).values()) == list("abcd")


def test_a_column_of_folds_gives_folds(dataset_of):
    table = "file,label,fold\n" + "".join(f"{number}.png,a,{number}\n" for number in range(4))
    dataset = dataset_of("0.png 1.png 2.png 3.png", ("t.csv", table), split_column="fold")
    assert list(dataset.manifest.splits) == ["fold0", "fold1", "fold2", "fold3"]


def test_blank_attributes_are_named(dataset_of):
    dataset = dataset_of("a.png b.png c.png", ("t.csv", "file,label,age\na.png,x,\nb.png,x,1.5\n"))
    assert (
        "Some attributes in t.csv, such as age, are blank, and are stored as NaN." in dataset.manifest.notices
    )


def test_a_zips_dataset_json_is_used(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("00000/a.png", image_bytes(0))
        archive.writestr("00000/b.png", image_bytes(1))
        archive.writestr("dataset.json", json.dumps({"labels": [["00000/b.png", 3], ["00000/a.png", 1]]}))
    convert(tmp_path / "in.zip", tmp_path / "out", order="source")
    assert [record.label for record in open_dataset(tmp_path / "out")] == [1, 3]


@pytest.mark.parametrize("name", ["ann", "ann_wo_ext"])
@pytest.mark.parametrize(
    ("folder", "feature", "expected"),
    [
        ("image_csv", "label", [1, 0, 1, 0, 0]),
        ("image_txt", "label", [1, 0, 1, 0, 0]),
        (
            "image_csv_multi_label",
            "attributes",
            [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]],
        ),
    ],
)
def test_the_corpus_tables(corpus, tf, tmp_path, name, folder, feature, expected):
    root = corpus / "tables" / folder
    (table,) = root.glob(f"{name}.*")
    manifest = convert(root / "images", tmp_path / "out", label_file=table, order="source")
    assert [record[feature] for record in tf_records(tf, tmp_path / "out")] == expected
    assert (manifest.filtered, manifest.rejected) == (0, 0)
    assert manifest.attribute_names == (["dog", "cat", "person"] if feature == "attributes" else [])


@pytest.mark.parametrize("blank", [",,,,,,,,,", "2,3,6,3,4,5,3,7,NA,7"])
def test_a_row_of_blank_landmarks_is_one_reject(tmp_path, blank):
    write_files(tmp_path / "in", {f"{name}.png": image_bytes(0) for name in "abc"})
    titles, points = ",".join(f"{axis}{at}" for at in range(1, 6) for axis in "xy"), "2,3,6,3,4,5,3,7,5,7"
    (table := tmp_path / "t.csv").write_text(
        f"file,{titles}\na.png,{points}\nb.png,{blank}\nc.png,{points}\n"
    )
    convert(tmp_path / "in", tmp_path / "out", label_file=table, ops="align_face(8)", order="source")
    assert [record.key for record in open_dataset(tmp_path / "out")] == ["a.png", "c.png"]
    [(key, reason)] = rejects(tmp_path / "out").items()
    assert key == "b.png" and "landmarks" in reason
