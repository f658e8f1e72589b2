import pickle

import numpy as np
import pytest

from beam_pipelines import UsageError, from_arrays, open_dataset
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import convert

NOISE = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 4), np.uint8)


def stored(folder):
    return {record.key: (record.format, record.channels, record.image) for record in open_dataset(folder)}


@pytest.mark.parametrize(
    ("encoding", "check"), [("raw", "structure"), ("webp", "decode"), ("png", "structure")]
)
def test_images_keep_their_bytes_and_their_alpha(tmp_path, encoding, check):
    convert(from_arrays(NOISE), tmp_path / "a", encoding=encoding, channels=4)
    convert(tmp_path / "a", tmp_path / "b", num_shards=2, check=check)
    assert stored(tmp_path / "b") == stored(tmp_path / "a")
    assert stored(tmp_path / "b")["0"][:2] == (encoding, 4)


def test_raw_and_encoded_datasets_merge_into_encoded_images(tmp_path):
    for encoding in ("raw", "png"):
        convert(from_arrays(NOISE[..., :3]), tmp_path / encoding, encoding=encoding)
    convert([tmp_path / "raw", tmp_path / "png"], tmp_path / "out")
    assert [image[0] for image in stored(tmp_path / "out").values()] == ["png"] * 6


def test_the_manifest_still_describes_the_records(tmp_path):
    class_folders(tmp_path / "in", {"a": 2})
    write_files(tmp_path, {"t.csv": b"file,x,y\n000.jpg,0.5,1\n001.jpg,1.5,2\n"})
    before = convert(tmp_path / "in", tmp_path / "a", label_file=tmp_path / "t.csv", views=2, ops="flip")
    after = convert(tmp_path / "a", tmp_path / "b", resolution=8)
    assert (after.attribute_names, after.views, after.recipe) == (["x", "y"], 2, before.recipe)
    assert after.notices == ["--resolution had no effect: no input is in a format that it applies to."]
    with pytest.raises(UsageError, match="has views already"):
        convert(tmp_path / "a", tmp_path / "c", views=2, ops="flip")


def test_verification_pairs_stay_pairs(tmp_path):
    write_files(tmp_path, {"lfw.bin": pickle.dumps(([image_bytes(n) for n in range(12)], [True, False] * 3))})
    convert(tmp_path / "lfw.bin", tmp_path / "a")
    convert(tmp_path / "a", tmp_path / "b", limit=8)
    keys = [int(record.key) for record in open_dataset(tmp_path / "b")]
    assert (len(keys), keys) == (8, sorted(keys))
    assert [key + 1 for key in keys[::2]] == keys[1::2]
