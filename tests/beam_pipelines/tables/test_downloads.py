"""Folders and tables as competitions and papers hand them out."""

import pytest

from beam_pipelines import UsageError, open_dataset
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.inputs import image_bytes, write_files


@pytest.fixture
def converted(tmp_path, monkeypatch):
    """Gives each split's class names by key, where None is no label, and the notices."""
    monkeypatch.chdir(tmp_path)

    def run(images, input, tables=None, **flags):
        write_files(tmp_path, {name: image_bytes(seed) for seed, name in enumerate(images.split())})
        write_files(tmp_path, {name: text.encode() for name, text in (tables or {}).items()})
        job = job_for(input, "out", label_file=list(tables or ()), **flags)
        job.work.claim()
        run_stages(job)
        manifest = open_dataset("out").manifest
        names = dict(enumerate(manifest.classes))
        found = {
            split: {record.key: names.get(record.label) for record in open_dataset("out", split=split)}
            for split in manifest.splits
        }
        return found, " ".join(manifest.notices)

    return run


def test_lists_named_after_splits_divide_one_folder(converted):
    found, notices = converted(
        "in/a/1.jpg in/a/2.jpg in/a/3.jpg", "in", {"train.txt": "a/1\na/3\n", "test.txt": "a/2\n"}
    )
    assert found == {"train": {"a/1.jpg": "a", "a/3.jpg": "a"}, "test": {"a/2.jpg": "a"}}
    assert "In test.txt: key from column 1; split from test." in notices


def test_an_image_in_the_lists_of_two_splits_is_refused(converted):
    with pytest.raises(UsageError, match="listed twice, with different splits"):
        converted("in/1.jpg", "in", {"train.txt": "1.jpg 0\n", "test.txt": "1.jpg 0\n"})


@pytest.mark.parametrize("input", ["in", ["train=in/train", "validation=in/validation"]])
def test_each_splits_list_may_use_the_same_names(converted, input):
    tables = {"train.txt": "1.jpg cat\n", "val.txt": "1.jpg dog\n"}
    found, _ = converted("in/train/1.jpg in/validation/1.jpg", input, tables)
    assert found == {"train": {"train/1.jpg": "cat"}, "validation": {"validation/1.jpg": "dog"}}


@pytest.mark.parametrize("more", [{}, {"test.csv": "id\nb\n"}])
def test_a_test_set_without_labels_is_kept(converted, more):
    tables = {"train.csv": "id,label\na,cat\n", **more}
    found, notices = converted("x/a.jpg x/unlisted.jpg y/b.jpg", ["train=x", "test=y"], tables)
    assert found == {"train": {"a.jpg": "cat"}, "test": {"b.jpg": None}}
    assert "The split test has no labels" in notices


@pytest.mark.parametrize(
    ("title", "no", "yes", "splits"),
    [("is_valid", "False", "True", ("train", "validation")), ("is_train", "0", "1", ("test", "train"))],
)
def test_a_column_of_yes_and_no_gives_splits(converted, title, no, yes, splits):
    table = f"path,label,{title}\na.jpg,cat,{no}\nb.jpg,dog,{yes}\n"
    found, _ = converted("in/a.jpg in/b.jpg", "in", {"t.csv": table})
    assert found == {splits[0]: {"a.jpg": "cat"}, splits[1]: {"b.jpg": "dog"}}


def test_the_address_of_a_download_is_not_its_name(converted):
    table = "id,url,place\na,http://localhost/b.jpg,1\nb,http://localhost/a.jpg,0\n"
    assert converted("in/a.jpg in/b.jpg", "in", {"t.csv": table})[0] == {
        "train": {"a.jpg": "1", "b.jpg": "0"}
    }


def test_an_attribute_of_signs_makes_two_classes(converted):
    table = "2\nBald Young\n1.jpg -1 1\n2.jpg 1 1\n"
    found, _ = converted("in/1.jpg in/2.jpg", "in", {"attr.txt": table}, label_column="Bald")
    assert found == {"train": {"1.jpg": "-1", "2.jpg": "1"}}


@pytest.mark.parametrize(
    ("images", "input", "expected"),
    [
        ("in/train/train/a/1.jpg in/test/test/2.jpg", "in", {"train": ["a"], "test": [None]}),
        ("x/x/a/1.jpg y/y/a/2.jpg", ["train=x", "test=y"], {"train": ["a"], "test": ["a"]}),
        ("x/x/1.jpg y/y/2.jpg", ["x", "y"], {"train": ["x", "y"]}),
        ("x/x/1.jpg x/y/2.jpg", "x", {"train": ["x", "y"]}),
    ],
)
def test_a_folder_that_unpacking_doubled_is_no_class(converted, images, input, expected):
    found, _ = converted(images, input, order="source")
    assert {split: list(labels.values()) for split, labels in found.items()} == expected


def test_splits_taken_for_classes_and_flags_without_effect_are_noticed(converted):
    _, notices = converted("in/train_images/1.jpg in/test_images/2.jpg", "in", axes="NCHW", label_depth=1)
    assert "Took test_images, train_images in" in notices
    assert "--axes had no effect" in notices
    assert "--label_depth" not in notices
