"""--exclude on inputs that are no folder of images."""

import numpy as np
import pytest

from beam_pipelines import UsageError, from_paths, open_dataset
from tests.inputs import class_folders
from tests.outputs import convert


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    class_folders(root / "photos", {"cat": 2, "dog": 2})
    convert(root / "photos", root / "sets/cat")
    convert(root / "photos", root / "sets/other")
    convert(root / "photos", root / "indexed", layout="distill_npz")
    return root


def keys(folder):
    return sorted(record.key for record in open_dataset(folder))


@pytest.mark.parametrize("input", ["sets/other", "sets/other/train-*", "indexed/train.npz", None])
def test_keys_are_excluded_as_their_files_would_be(made, tmp_path, input):
    source = made / input if input else from_paths(sorted(made.glob("photos/*/*")))
    convert(source, tmp_path, exclude=["cat", "001.*"])
    assert keys(tmp_path) == ["dog/000.jpg"]


def test_a_split_is_excluded_by_its_name(made, tmp_path):
    convert(made / "photos", tmp_path / "split", split="train=0.5,test=0.5")
    assert list(convert(tmp_path / "split", tmp_path / "out", exclude="test").splits) == ["train"]


def test_a_pattern_that_names_files_leaves_the_keys_alone(made, tmp_path):
    assert convert(made / "sets/*/train-*", tmp_path, exclude="cat").written == 4


def test_a_shard_of_a_dataset_cannot_be_excluded(made, tmp_path):
    with pytest.raises(UsageError, match="read as a whole"):
        convert(made / "sets/other", tmp_path, exclude="train-0*")


def test_rows_have_no_names_to_exclude(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((3, 8, 8, 3), np.uint8))
    manifest = convert(tmp_path / "rows.npy", tmp_path / "out", exclude="1")
    assert manifest.written == 3
    assert any(notice.startswith("--exclude had no effect") for notice in manifest.notices)
