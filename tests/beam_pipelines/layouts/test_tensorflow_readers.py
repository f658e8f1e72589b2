"""The TFRecord layouts, read as their consumers read them."""

import gzip
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import open_dataset
from tests.beam_pipelines.layouts.datasets import CLASSES, TRAIN, Annotated, Packed, columns_of, pixels, write
from tests.inputs import class_folders, image_bytes
from tests.outputs import convert, tf_examples

LABELS = [number % 3 for number in TRAIN]
IMAGES = [Packed().image(number) for number in TRAIN]


def parsed(tf, pattern, compression=None, **spec):
    """A column for each feature, which every record must have. A feature is a type, or a shape and a type."""
    shaped = {name: kind if isinstance(kind, tuple) else ([], kind) for name, kind in spec.items()}
    features = {name: tf.io.FixedLenFeature(*kind) for name, kind in shaped.items()}
    records = tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(str(pattern))), compression)
    columns = tf.io.parse_example(list(records.as_numpy_iterator()), features)
    return {name: column.numpy().tolist() for name, column in columns.items()}


def distilled(tf, folder):
    strings = {"image_names": tf.string, "embeddings": tf.string}
    return parsed(tf, folder / "train.tfrecord", image_classes=tf.int64, **strings)


def test_distill_has_its_header_in_the_first_sample_and_extracts_packed_images(tf, tmp_path):
    found = distilled(tf, write(Packed(), tmp_path, "distill"))
    first, second, *_ = tf_examples(tf, tmp_path / "train.tfrecord")
    header = {"total": [12], "classes": [3], "emb_shape": [3], "use_fp16": [1]}
    assert {name: first[name] for name in first.keys() - second.keys()} == header
    assert [tf.io.read_file(name).numpy() for name in found["image_names"]] == IMAGES
    assert found["image_classes"] == LABELS
    embeddings = tf.io.decode_raw(found["embeddings"], tf.float16).numpy().tolist()
    assert embeddings == [[number, 1, 2] for number in TRAIN]


@pytest.fixture
def teacher(tmp_path):
    (tmp_path / "teacher.py").write_text("def means(images):\n    return images.mean(axis=(1, 2))\n")
    return f"{tmp_path}/teacher.py:means"


def test_distill_names_the_inputs_own_files_unless_they_are_changed(tf, tmp_path, teacher):
    files = class_folders(tmp_path / "in", {"0": 2, "5": 1}, size=(16, 16))
    (tmp_path / "in/5/000.jpg").write_bytes(image_bytes(0, (32, 32)))
    convert(tmp_path / "in", tmp_path / "out", layout="distill", teacher=teacher, size=16, order="source")
    found = distilled(tf, tmp_path / "out")
    expected = ["in/0/000.jpg", "in/0/001.jpg", "out/images/train/1/2.jpg"]
    assert found["image_names"] == [os.fsencode(tmp_path / name) for name in expected]
    assert pixels((tmp_path / expected[2]).read_bytes()).shape == (16, 16, 3)
    means = pixels(files["0/001.jpg"]).mean(axis=(0, 1))
    np.testing.assert_allclose(np.frombuffer(found["embeddings"][1], "<f4"), means, atol=1)
    assert open_dataset(tmp_path / "out")[1].image == files["0/001.jpg"]


def test_kaggle_has_its_two_features_and_no_header(tf, tmp_path):
    write(Packed(), tmp_path, "kaggle", num_shards=3)
    found = parsed(tf, tmp_path / "train*.tfrecord", image_raw=tf.string, label=tf.int64)
    assert found == {"image_raw": IMAGES, "label": LABELS}
    assert tf_examples(tf, tmp_path / "train-00000-of-00003.tfrecord")[0].keys() == {
        "image_raw",
        "label",
        "text",
        "attributes",
    }


def test_imagenet_has_the_tpu_keys_and_labels_from_one(tf, tmp_path):
    write(Packed(), tmp_path, "imagenet", num_shards=2)
    expected = {
        "image/encoded": IMAGES,
        "image/format": [b"JPEG"] * 12,
        "image/colorspace": [b"RGB"] * 12,
        "image/filename": [b"k%d" % number for number in TRAIN],
        "image/class/synset": [CLASSES[label].encode() for label in LABELS],
        "image/class/label": [label + 1 for label in LABELS],
        "image/height": [16] * 12,
        "image/width": [16] * 12,
        "image/channels": [3] * 12,
    }
    spec = {
        name: tf.string if isinstance(values[0], bytes) else tf.int64 for name, values in expected.items()
    }
    assert parsed(tf, tmp_path / "train-*", **spec) == expected
    assert (tmp_path / "train-00001-of-00002").exists()
    assert (tmp_path / "labels.txt").read_text() == "0:background\n1:zebra\n2:ant\n3:bee\n"


def test_imagenet_turns_png_into_jpeg(tf, tmp_path):
    write(Packed(format="PNG"), tmp_path, "imagenet")
    images = parsed(tf, tmp_path / "train-*", **{"image/encoded": tf.string})["image/encoded"]
    assert {Image.open(io.BytesIO(image)).format for image in images} == {"JPEG"}


@pytest.mark.parametrize("layout", ["default", "kaggle", "imagenet", "distill", "floats"])
def test_a_plain_feature_spec_reads_every_kind_of_column(tf, tmp_path, layout):
    def listed(dtype, *shape):
        return tf.io.FixedLenSequenceFeature(shape, dtype, allow_missing=True)

    spec = {
        "text": tf.io.FixedLenFeature([], tf.string),
        "id": tf.io.FixedLenFeature([], tf.int64),
        "age": tf.io.FixedLenFeature([], tf.int64, -1),
        "score": tf.io.FixedLenFeature([], tf.float32),
        "column/label": tf.io.FixedLenFeature([], tf.string),
        "blob": tf.io.FixedLenFeature([], tf.string),
        "tags": listed(tf.string),
        "objects/box": listed(tf.float32, 4),
        "objects/label": listed(tf.int64),
        "objects/keypoints": listed(tf.float32, 2, 3),
        "objects/mask": listed(tf.string),
    }
    records = tf.data.TFRecordDataset(open_dataset(write(Annotated(), tmp_path, layout)).files)
    for number, record in zip(TRAIN, records, strict=True):
        found = {name: value.numpy() for name, value in tf.io.parse_single_example(record, spec).items()}
        given = {"age": -1} | columns_of(number)
        given |= {"text": f"é{number}".encode(), "column/label": given["label"].encode()}
        given["tags"] = [tag.encode() for tag in given["tags"]]
        np.testing.assert_equal(found, {name: given[name] for name in spec})


def test_floats_are_the_pixels(tf, tmp_path):
    write(source := Packed(format="PNG"), tmp_path, "floats")
    found = parsed(tf, tmp_path / "train-*", image=([16, 16, 3], tf.float32), label=tf.int64)
    assert found == {"image": [pixels(source.image(number)).tolist() for number in TRAIN], "label": LABELS}


def test_floats_are_what_a_teacher_gives_if_there_is_one(tf, tmp_path, teacher):
    source = Packed(format="PNG", odd=range(8))
    convert(source, tmp_path / "out", layout="floats", teacher=teacher, order="source")
    means = [pixels(source.image(number)).mean(axis=(0, 1)) for number in TRAIN]
    np.testing.assert_allclose(parsed(tf, tmp_path / "out/train-*", image=([3], tf.float32))["image"], means)
    record = open_dataset(tmp_path / "out")[0]
    assert (record.image, record.embedding.tolist()) == (source.image(0), means[0].tolist())


def test_gzip_holds_the_plain_shard_and_no_time(tf, tmp_path):
    name = "train-00000-of-00001.tfrecord"
    packed = write(Packed(), tmp_path / "gzip", "default", compression="gzip") / f"{name}.gz"
    assert parsed(tf, packed, "GZIP", image=tf.string) == {"image": IMAGES}
    assert gzip.decompress(packed.read_bytes()) == (write(Packed(), tmp_path, "default") / name).read_bytes()
    assert packed.read_bytes()[3:10] == b"\0\0\0\0\0\0\xff"


@pytest.mark.parametrize("flags", [{"layout": "kaggle"}, {"layout": "default", "compression": "gzip"}])
def test_our_tensorflow_loader_reads_other_layouts(tf, tmp_path, flags):
    batches = open_dataset(write(Packed(), tmp_path, **flags)).tf_dataset(batch_size=4)
    assert sorted(label for _, labels in batches for label in labels.numpy()) == sorted(LABELS)


@pytest.mark.frameworks
def test_tfds_opens_the_folder(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.logging, "_registered_loggers", [])
    source = Annotated(format="PNG")
    builder = tfds.builder_from_directory(write(source, tmp_path, "tfds", num_shards=2))
    counts = {name: split.num_examples for name, split in builder.info.splits.items()}
    assert (counts, builder.info.features["label"].names) == ({"train": 12, "validation": 4}, CLASSES)
    found = {one["key"]: one for one in tfds.as_numpy(builder.as_dataset(split="train"))}
    assert len(found) == 12
    for number in TRAIN:
        one = found[b"k%d" % number]
        np.testing.assert_array_equal(one["image"], pixels(source.image(number)))
        assert (one["label"], one["text"].decode()) == (number % 3, f"é{number}")
        assert (one["attributes"][0], one["embedding"].tolist()) == (number, [number, 1, 2])
        given = columns_of(number)
        for name in ("id", "score", "blob", "mask", "objects/box", "objects/keypoints", "objects/mask"):
            np.testing.assert_equal(one[name], given[name])
        assert one["column/label"].decode() == given["label"]
        assert [tag.decode() for tag in one["tags"]] == given["tags"]
        assert one["age"].tolist() == ([] if number % 2 else [number])
    pairs = tfds.as_numpy(builder.as_dataset(split="validation[1:3]", as_supervised=True))
    assert sorted(label for _, label in pairs) == [7 % 3, 11 % 3]


READ_IN_THREE_PARTS = """
import json, sys
from tfrecord.reader import tfrecord_loader

def parts(folder, feature):
    paths = f"{folder}/train-00000-of-00001.tfrecord", f"{folder}/index/train-00000-of-00001.idx"
    loaders = (tfrecord_loader(*paths, {feature: "byte"}, shard=(part, 3)) for part in range(3))
    return [[bytes(record[feature]).hex() for record in loader] for loader in loaders]

print(json.dumps([parts(sys.argv[1], "image"), parts(sys.argv[2], "image_raw")]))
"""


@pytest.mark.frameworks
def test_the_tfrecord_package_shares_out_a_shard_by_our_index(tmp_path):
    folders = [write(Packed(), tmp_path / layout, layout) for layout in ("default", "kaggle")]
    # The package declares TensorFlow's protocol buffers again, so the two cannot share a process.
    printed = subprocess.check_output([sys.executable, "-c", READ_IN_THREE_PARTS, *folders], timeout=300)
    thirds = [[image.hex() for image in IMAGES[start : start + 4]] for start in (0, 4, 8)]
    assert json.loads(printed) == [thirds, thirds]
