"""Several datasets as one, and look-up by key."""

import pickle

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.format.column import ObjectNames
from tests.beam_pipelines.reading.loaders.data import Scenes, annotated_dataset, pictures, write_dataset
from tests.outputs import convert


def test_classes_are_matched_by_name_across_formats(tf, tmp_path):
    images = [pictures({"cat": 2, "dog": 3}), pictures({"ant": 1, "dog": 2}, darkest=9)]
    folders = [
        write_dataset(tmp_path / "a", images[0]),
        write_dataset(tmp_path / "b", images[1], encoding="raw"),
    ]
    dataset = pickle.loads(pickle.dumps(open_dataset(folders)))
    assert dataset.classes == ["cat", "dog", "ant"] and len(dataset) == 8
    assert dataset.files == [file for folder in folders for file in open_dataset(folder).files]
    ((keys, labels, found),) = dataset.tf_dataset(fields=("key", "label", "image")).as_numpy_iterator()
    assert len(set(keys)) == 8
    for key, label, image in zip(keys, labels, found, strict=True):
        part, name = key.decode().split(":")
        assert name.startswith(dataset.classes[label])
        np.testing.assert_array_equal(image, images[int(part)][name])
        np.testing.assert_array_equal(dataset[key.decode()].pixels(), image)


def test_numbered_classes_are_joined_only_as_told(tmp_path):
    folders = [write_dataset(tmp_path / name, pictures({"0": 1, "1": 1}), order="source") for name in "ab"]
    with pytest.raises(UsageError, match="only numbers"):
        open_dataset(folders)
    assert [record.label for record in open_dataset(folders, classes="merge")] == [0, 1, 0, 1]
    assert [record.label for record in open_dataset(folders, classes="separate")] == [0, 1, 2, 3]


def test_objects_keep_their_names(tmp_path):
    names = ("red", "green"), ("blue", "red")
    dataset = open_dataset([annotated_dataset(tmp_path / each[0], Scenes(names=each)) for each in names])
    assert dataset.object_classes == {0: "red", 1: "green", 2: "blue"}
    assert [dataset[key].columns["objects/label"].tolist() for key in ("0:2", "1:2")] == [[0, 1], [2, 0]]


def posed(root, names=("left", "right"), flips=(1, 0)):
    (scenes := Scenes()).object_names = ObjectNames({0: "red", 1: "green"}, names, flips)
    annotated_dataset(root, scenes)
    return root / "out"


def test_other_keypoints_are_refused_and_convert_merges_them(tmp_path):
    folders = [posed(tmp_path / "a"), posed(tmp_path / "b", ("right", "left"))]
    with pytest.raises(UsageError, match=r"names or order.*convert"):
        open_dataset(folders)
    convert(folders, tmp_path / "both", order="source", overlapping_labels="merge")
    first, second = (
        each.columns["objects/keypoints"] for each in list(open_dataset(tmp_path / "both"))[2::6]
    )
    assert not np.array_equal(first, second) and np.array_equal(first, second[:, ::-1])


@pytest.mark.parametrize("flips", [(), (0, 1)])
def test_other_twins_are_refused_until_the_flag_makes_them_agree(tmp_path, flips):
    first, second = posed(tmp_path / "a"), posed(tmp_path / "b", flips=flips)
    with pytest.raises(UsageError, match="--keypoint_twins"):
        open_dataset([first, second])
    convert(second, tmp_path / "again", keypoint_twins="left=right")
    assert len(open_dataset([first, tmp_path / "again"])) == 12


def test_a_key_finds_its_views(tmp_path):
    images = pictures({"a": 4})
    dataset = open_dataset(write_dataset(tmp_path, images, views=3, ops="flip", num_shards=2))
    for key in images:
        assert [(record.key, record.view) for record in dataset.find(key)] == [(key, n) for n in range(3)]
        assert key in dataset and dataset[key].view == 0
    assert "a/4.png" not in dataset
    with pytest.raises(KeyError, match="no key 'a/4.png'"):
        dataset["a/4.png"]
