"""The StyleGAN family's layouts, by the rules of their loaders, which are not packages."""

import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.sources.python import from_arrays
from tests.beam_pipelines.layouts.datasets import TRAIN, Packed, pixels, write
from tests.outputs import rejects, tf_examples

SOURCE = Packed(format="PNG")
ONE_HOT = np.eye(3, dtype=np.float32)[[number % 3 for number in TRAIN]]


def level(number, side):
    """Each pixel is the mean of its whole block, rounded once."""
    blocks = pixels(SOURCE.image(number)).reshape(side, 16 // side, side, 16 // side, 3)
    return np.rint(blocks.mean(axis=(1, 3)))


def test_stylegan_has_a_file_for_each_level_in_one_order(tf, tmp_path):
    order = [
        int(record.key[1:]) for record in open_dataset(write(SOURCE, tmp_path, "stylegan", order="shuffle"))
    ]
    assert order != sorted(order) == TRAIN
    names = ["train-r02.tfrecords", "train-r03.tfrecords", "train-r04.tfrecords", "train-rxx.labels"]
    assert sorted(path.name for path in (tmp_path / "train").iterdir()) == names
    for name, side in zip(names, (4, 8, 16), strict=False):
        for example, number in zip(tf_examples(tf, tmp_path / "train" / name), order, strict=True):
            assert example.keys() == {"shape", "data"}
            planes = np.frombuffer(example["data"][0], np.uint8).reshape(example["shape"])
            np.testing.assert_array_equal(planes, level(number, side).transpose(2, 0, 1))
    labels = np.load(tmp_path / "train" / names[3])
    np.testing.assert_array_equal(labels, np.eye(3, dtype=np.float32)[np.array(order) % 3], strict=True)


def test_png_names_sort_as_text_into_the_order_of_the_labels(tmp_path):
    write(SOURCE, tmp_path, "png_pyramid")
    assert {path.name for path in (tmp_path / "train").iterdir()} == {"4", "8", "16", "labels.npy"}
    for side in (4, 8, 16):
        images = [pixels(path.read_bytes()) for path in sorted(tmp_path.glob(f"train/{side}/*.png"))]
        np.testing.assert_array_equal(images, [level(number, side) for number in TRAIN])
    np.testing.assert_array_equal(np.load(tmp_path / "train/labels.npy"), ONE_HOT, strict=True)


def test_the_zip_has_a_label_for_each_image(tmp_path):
    with zipfile.ZipFile(write(SOURCE, tmp_path, "stylegan_zip") / "train.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".png"))
        labels = dict(json.loads(archive.read("dataset.json"))["labels"])
        images = [pixels(archive.read(name)) for name in names]
    assert names == [f"00000/img000000{number:02d}.png" for number in range(12)]
    assert [labels[name] for name in names] == [number % 3 for number in TRAIN]
    np.testing.assert_array_equal(images, [level(number, 16) for number in TRAIN])


def test_attributes_stand_in_for_classes(tmp_path):
    expected = np.float32([[number, 0.1] for number in TRAIN])
    write(Packed(labelled=False), tmp_path / "folder", "stylegan")
    np.testing.assert_array_equal(np.load(tmp_path / "folder/train/train-rxx.labels"), expected)
    with zipfile.ZipFile(write(Packed(labelled=False), tmp_path, "stylegan_zip") / "train.zip") as archive:
        labels = json.loads(archive.read("dataset.json"))["labels"]
    np.testing.assert_array_equal(np.float32([label for _, label in labels]), expected)


def test_grey_arrays_without_labels(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 1), np.uint8)
    with zipfile.ZipFile(
        write(from_arrays(images), tmp_path / "zip", "stylegan_zip") / "train.zip"
    ) as archive:
        assert json.loads(archive.read("dataset.json")) == {"labels": None}
    write(from_arrays(images), tmp_path, "png_pyramid")
    assert not (tmp_path / "train/labels.npy").exists()
    with Image.open(tmp_path / "train/8/00000002.png") as image:
        np.testing.assert_array_equal(image, images[2, :, :, 0])


@pytest.mark.parametrize("layout", ["stylegan", "stylegan_zip"])
def test_size_makes_any_images_fit(tmp_path, layout):
    write(Packed(odd=range(8)), tmp_path, layout, size=8)
    assert ({record.pixels().shape for record in open_dataset(tmp_path)}, rejects(tmp_path)) == (
        {(8, 8, 3)},
        {},
    )


def with_labels(labels):
    return from_arrays(np.zeros((len(labels), 8, 8, 3), np.uint8), labels)


@pytest.mark.parametrize(
    ("layout", "file"), [("stylegan", "train-rxx.labels"), ("png_pyramid", "labels.npy")]
)
@pytest.mark.parametrize(
    ("labels", "rows"), [([-1, 1, 0], [[0, 0], [0, 1], [1, 0]]), ([1, 0, -1], [[0, 1], [1, 0], [0, 0]])]
)
def test_a_record_without_a_class_is_a_row_of_zeros_wherever_it_comes(tmp_path, layout, file, labels, rows):
    write(with_labels(labels), tmp_path, layout)
    assert np.load(tmp_path / "train" / file).tolist() == rows


@pytest.mark.parametrize("labels", [[-1, 1, 0], [1, 0, -1]])
def test_the_zip_refuses_a_record_without_a_class_among_others(tmp_path, labels):
    with pytest.raises(UsageError, match=f"{labels.index(-1)} has no class"):
        write(with_labels(labels), tmp_path, "stylegan_zip")


@pytest.mark.parametrize("layout", ["stylegan", "png_pyramid"])
def test_ids_too_large_for_one_hot_rows_are_refused(tmp_path, layout):
    with pytest.raises(UsageError, match="below 100,000.*20000000"):
        write(with_labels([20_000_000, 1]), tmp_path, layout)
