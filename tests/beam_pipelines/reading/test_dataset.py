import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import DamageError, UsageError, open_dataset
from tests.inputs import class_folders
from tests.outputs import convert, tf_records


@pytest.fixture
def out(tmp_path):
    class_folders(tmp_path / "in", {"train/a": 7, "train/b": 6, "val/a": 2})
    convert(tmp_path / "in", tmp_path / "out", num_shards=3)
    return tmp_path / "out"


@pytest.mark.parametrize("split", ["train", "val"])
def test_length_iteration_and_random_access_agree_with_tensorflow(tf, out, split):
    expected = [(record["key"], record["label"], record["image"]) for record in tf_records(tf, out, split)]
    dataset = pickle.loads(pickle.dumps(open_dataset(out, split)))
    count = len(expected)
    assert len(dataset) == count
    for records in (
        dataset,
        map(dataset.__getitem__, np.arange(count)),
        map(dataset.__getitem__, range(-count, 0)),
    ):
        assert [(record.key, record.label, record.image) for record in records] == expected
    with pytest.raises(IndexError):
        dataset[count]


def test_the_default_split_is_train_and_an_unknown_one_lists_the_others(out):
    assert len(open_dataset(out)) == 13
    with pytest.raises(UsageError, match="train, val"):
        open_dataset(out, "test")


@pytest.mark.parametrize("encoding", ["auto", "png", "raw"])
def test_pixels_are_the_sources(tmp_path, encoding):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "one.png")
    convert(tmp_path / "one.png", tmp_path / "out", encoding=encoding)
    np.testing.assert_array_equal(open_dataset(tmp_path / "out")[0].pixels(), pixels)


def test_damage_is_raised_with_its_place(out):
    shard = out / "train-00000-of-00003.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-9])
    for read in (list, lambda dataset: dataset[3]):
        with pytest.raises(DamageError, match=r"train-00000-of-00003.tfrecord: record 3 at offset \d+"):
            read(open_dataset(out))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=2), "Upgrade"),
        (lambda manifest: manifest.pop("splits"), "damaged"),
        (lambda manifest: manifest.update(classes=3), "damaged"),
        (lambda manifest: manifest["files"][0].update(file="../elsewhere"), "not a name inside"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(out, change, message):
    manifest = json.loads((out / "manifest.json").read_text())
    change(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match=message):
        open_dataset(out)


def test_reading_imports_neither_beam_nor_transforms_nor_tensorflow(out):
    program = (
        "import sys; from beam_pipelines import open_dataset; open_dataset(sys.argv[1])[0].pixels();"
        "print({'apache_beam', 'transforms', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, out], text=True) == "set()\n"
