"""Tables in the shapes in which public datasets ship them."""

import json
import zipfile

import pytest

from beam_pipelines import UsageError
from tests.inputs import image_bytes


def test_trainval_and_test_lists_are_two_splits(planned):
    files = {"trainval.txt": "Tabby_1 1 1 1\npug_1 2 2 1\n", "test.txt": "Tabby_2 1 1 1\n"}
    found = planned("Tabby_1.jpg Tabby_2.jpg pug_1.jpg", files, label_column="2")
    assert found.splits() == {"train": ["Tabby_1.jpg", "pug_1.jpg"], "test": ["Tabby_2.jpg"]}


def test_a_name_that_fits_a_photo_and_its_mask_is_a_plain_refusal(planned):
    with pytest.raises(UsageError, match="fits several images") as refusal:
        planned("photos/a_1.jpg outlines/a_1.png", {"in/lists/list.txt": "a_1 1\n"})
    assert refusal.type is UsageError  # A runner would show any other with its traceback.


@pytest.mark.parametrize("input", ["in", ["train=in/train", "val=in/val"]])
def test_a_table_labels_one_split_and_folders_another(planned, input):
    images = "train/n1/images/a.jpg train/n2/images/b.jpg val/images/c.jpg"
    found = planned(images, {"in/val/val_annotations.txt": "c.jpg\tn2\t0\t3\t20\t25\n"}, input=input)
    assert list(found.classes().values()) == ["n1", "n2", "n2"]
    assert list(map(len, found.splits().values())) == [2, 1]


def test_a_list_among_class_folders_still_chooses(planned):
    found = planned("train/cat/a.jpg train/dog/b.jpg val/cat/c.jpg", {"t.txt": "a.jpg cat\nb.jpg dog\n"})
    assert list(found.splits()) == ["train"]


ONE_HOT = "filename, ripe, green\na.jpg, 0, 1\nb.jpg, 1, 0\n"


def test_one_hot_columns_are_classes(planned):
    assert planned("a.jpg b.jpg", {"_classes.csv": ONE_HOT}).classes() == {"a.jpg": "green", "b.jpg": "ripe"}


def test_one_hot_columns_give_way_to_class_folders_and_to_a_row_of_two(planned):
    assert planned("x/a.jpg y/b.jpg", {"t.csv": ONE_HOT}).plan.classes == ["x", "y"]
    found = planned("z/c.jpg z/d.jpg", {"t.csv": "file,ripe,green\nc.jpg,0,1\nd.jpg,1,1\n"}, input="in/z")
    assert (found.plan.classes, found.plan.attribute_names) == ([], ["ripe", "green"])


def test_each_folders_table_names_the_images_beside_it(planned):
    files = {"in/x/t.csv": "file,label\n1.jpg,cat\n", "in/y/t.csv": "file,label\n1.jpg,dog\n"}
    assert planned("x/1.jpg y/1.jpg", files).classes() == {"x/1.jpg": "cat", "y/1.jpg": "dog"}


BIRDS = "wren/a.jpg wren/b.jpg auk/c.jpg"


@pytest.mark.parametrize("gap", [" ", ", "])
def test_a_row_counter_is_no_label(planned, gap):
    rows = "".join(f"{number}{gap}{path}\n" for number, path in enumerate(BIRDS.split(), 1))
    assert planned(BIRDS, {"images.txt": rows}).plan.classes == ["auk", "wren"]


@pytest.mark.parametrize("given", [[], ["images.txt"]])
def test_lists_are_joined_by_id(planned, given):
    files = {
        "images.txt": "1 wren/a.jpg\n2 wren/b.jpg\n3 auk/c.jpg\n",
        "image_class_labels.txt": "1 1\n2 1\n3 2\n",
        "train_test_split.txt": "1 0\n2 1\n3 1\n",
    }
    found = planned(BIRDS, files, label_file=[*given, *list(files)[1:]])
    assert found.of("label") == {"wren/a.jpg": 1, "wren/b.jpg": 1, "auk/c.jpg": 2}
    assert found.splits() == {"train": ["auk/c.jpg", "wren/b.jpg"], "test": ["wren/a.jpg"]}


def test_titled_tables_are_joined_by_id(planned):
    files = {"files.csv": "id,file\n70,b.jpg\n31,a.jpg\n", "labels.csv": "id,label\n31,cat\n70,dog\n"}
    assert planned("a.jpg b.jpg", files).classes() == {"a.jpg": "cat", "b.jpg": "dog"}


def test_json_may_list_the_images_of_each_class(planned):
    found = planned("11.jpg 12.jpg 13.jpg", {"t.json": json.dumps({"pie": ["11", "13"], "soup": ["12"]})})
    assert found.classes() == {"11.jpg": "pie", "12.jpg": "soup", "13.jpg": "pie"}


METADATA = {
    "train/metadata.jsonl": '{"file_name": "1.jpg", "text": "first", "width": 3}\n',
    "test/metadata.jsonl": '{"file_name": "1.jpg", "text": "other"}\n'
    '{"file_name": "2.jpg", "text": "gone"}\n',
}


@pytest.mark.parametrize("input", ["in", "in.zip"])
def test_an_imagefolders_metadata_is_used_unasked(planned, tmp_path, input):
    images = "train/1.jpg train/2.jpg test/1.jpg"
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for name, content in (METADATA | dict.fromkeys(images.split(), image_bytes(0))).items():
            archive.writestr(name, content)
    found = planned(images, {f"in/{name}": text for name, text in METADATA.items()}, input, label_file=[])
    assert found.of("text") == {"train/1.jpg": "first", "train/2.jpg": None, "test/1.jpg": "other"}
    assert {one.example for one in found.plan.unused} == {"width", "2.jpg"}
    assert (found.plan.missing, found.plan.attribute_names) == (0, [])


def test_metadata_gives_labels_only_where_folders_do_not(planned):
    files = {"in/metadata.csv": "file_name,label\nx/a.jpg,dog\ny/b.jpg,cat\n"}
    assert planned("x/a.jpg y/b.jpg", files, label_file=[]).plan.classes == ["x", "y"]
    files = {"in/z/metadata.csv": "file_name,label\na.jpg,dog\nb.jpg,cat\n"}
    assert planned("z/a.jpg z/b.jpg", files, "in/z", label_file=[]).classes() == {
        "a.jpg": "dog",
        "b.jpg": "cat",
    }
