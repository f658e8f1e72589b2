import gzip
import pickle
import subprocess
import sys

import fsspec
import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.format import tfrecord
from tests.beam_pipelines.sources.reading import (
    Planned,
    entries_of,
    image,
    make_files,
    pixels,
    samples_of,
    source_at,
    write_hdf5,
    write_lmdb,
    write_recordio,
)
from tests.outputs import convert

RECORDS = [(0, 7, image(0)), (1, 8, image(1))]
PAIRS = pickle.dumps(([image(0), image(1)], [True]))


def keys(path, **options):
    return [(entry.split, entry.key) for entry in entries_of(source_at(path, **options))]


def test_content_decides_whatever_the_name(tmp_path):
    write_recordio(tmp_path / "a.h5", RECORDS, index=False)
    write_hdf5(tmp_path / "b.rec", {"data": pixels(0, 1, 8, 8, 3)})
    write_lmdb(tmp_path / "c.bin", {b"k": image()}, subdir=False)
    assert [len(keys(tmp_path / name)) for name in ("a.h5", "b.rec", "c.bin")] == [2, 1, 1]


def test_a_face_set_with_its_usual_company_is_recordio(tmp_path):
    write_recordio(tmp_path / "train.rec", RECORDS)
    (tmp_path / "lfw.bin").write_bytes(PAIRS)
    (tmp_path / "property").write_text("2,112,112")
    make_files(tmp_path, "preview.png")
    assert keys(tmp_path) == [(None, "0"), (None, "1")]
    assert "loose images" in source_at(tmp_path).notices[0]
    assert keys(tmp_path, input_format="folder") == [(None, "preview.png")]


@pytest.mark.parametrize("name", ["a.png", "cat/a.png"])
def test_a_stray_model_does_not_hide_the_images(tmp_path, name):
    make_files(tmp_path, name)
    write_hdf5(tmp_path / "model.h5", {"conv/kernel:0": np.zeros((3, 3, 3, 8), np.float32)})
    (tmp_path / "broken.h5").write_text("not downloaded")
    assert keys(tmp_path) == [(None, name)]


def test_two_usable_formats_need_a_choice(tmp_path):
    make_files(tmp_path, "cat/a.png")
    write_recordio(tmp_path / "all.rec", RECORDS)
    with pytest.raises(UsageError, match=r"--input_format recordio\s+--input_format folder"):
        source_at(tmp_path)
    assert len(keys(tmp_path, input_format="recordio")) == 2


@pytest.mark.parametrize("pattern", ["", "*.rec"])
def test_packed_files_are_one_source_with_splits_from_their_names(tmp_path, pattern):
    for name in ("train_0.rec", "train_1.rec", "val.rec"):
        write_recordio(tmp_path / name, RECORDS)
    source = source_at(tmp_path / pattern)
    names = [f"train:train_{file}.rec/{key}" for file in "01" for key in "01"] + ["val:0", "val:1"]
    assert {name: sample.data for name, sample in samples_of(source).items()} == dict(
        zip(names, [image(0), image(1)] * 3, strict=True)
    )
    assert [entry.label for entry in entries_of(source)] == [7, 8] * 3
    assert len(source.files) == 6


def test_pairs_are_read_where_they_are_named_and_never_in_place_of_a_broken_face_set(tmp_path):
    (tmp_path / "lfw.bin").write_bytes(PAIRS)
    assert [sample.data for sample in samples_of(source_at(tmp_path)).values()] == [image(0), image(1)]
    (tmp_path / "train.rec").touch()
    with pytest.raises(UsageError, match=r"train\.rec is empty"):
        source_at(tmp_path)
    assert len(keys(tmp_path / "lfw.bin")) == 2


def test_an_npz_of_image_names_is_an_index(tmp_path):
    make_files(tmp_path, "faces/0/a.png")
    np.savez(tmp_path / "index.npz", image_classes=[3], image_names=[str(tmp_path / "faces/0/a.png")])
    assert [sample.data for sample in samples_of(source_at(tmp_path / "index.npz")).values()] == [image(0)]


def test_tfrecords_are_known_inside_gzip_and_take_splits_from_their_names(tmp_path):
    make_files(tmp_path, "photos/cat/a.png", "photos/dog/b.png")
    convert(tmp_path / "photos", tmp_path / "ours")
    assert list(source_at(tmp_path / "ours").class_names) == ["cat", "dog"]
    shard = (tmp_path / "ours/train-00000-of-00001.tfrecord").read_bytes()
    (tmp_path / "loose").mkdir()
    (tmp_path / "loose/train-00000-of-00001").write_bytes(shard)
    (tmp_path / "loose/validation-00000-of-00001").write_bytes(gzip.compress(shard))
    (tmp_path / "loose/events.out.tfevents.1").write_bytes(tfrecord.frame(b"log"))
    assert [split for split, _ in keys(tmp_path / "loose")] == ["train"] * 2 + ["validation"] * 2


def test_databases_are_known_by_their_folders(tmp_path):
    for name in ("bedroom_train_lmdb", "church_train_lmdb", "bedroom_val_lmdb"):
        write_lmdb(tmp_path / name, {b"k": image()})
    assert keys(tmp_path) == [
        ("train", "bedroom_train_lmdb/k"),
        ("val", "k"),
        ("train", "church_train_lmdb/k"),
    ]


def test_a_file_without_images_is_left_aside_but_a_damaged_one_is_not(tmp_path):
    write_hdf5(tmp_path / "contest.h5", {"data": pixels(0, 1, 8, 8, 3)})
    write_hdf5(tmp_path / "latest.h5", {"data": pixels(1, 1, 8, 8, 3)})
    write_hdf5(tmp_path / "model.h5", {"bias": np.zeros(3)})
    assert keys(tmp_path) == [(None, "contest.h5/0"), (None, "latest.h5/0")]
    assert "model.h5" in source_at(tmp_path).notices[-1]
    (tmp_path / "more.h5").touch()
    with pytest.raises(UsageError, match=r"more\.h5 is empty"):
        source_at(tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("photo", {}, "photo does not exist. Did you mean photos?"),
        ("no/such/place", {}, "place does not exist"),
        ("*.jpg", {}, "Nothing matches"),
        ("empty", {}, "it is empty"),
        ("notes.txt", {}, "notes.txt holds no images"),
        ("notes.txt", {"input_format": "recordio"}, "notes.txt holds no RecordIO record"),
        ("notes.txt", {"input_format": "lmdb"}, "notes.txt cannot be opened as LMDB"),
        ("notes.txt", {"input_format": "hdf5"}, "notes.txt cannot be read as HDF5"),
        ("photos", {"input_format": "lmdb"}, "photos holds no lmdb file"),
        ("photos", {"input_format": "hdf"}, "Did you mean hdf5?"),
    ],
)
def test_a_wrong_input_is_explained(tmp_path, name, options, message):
    make_files(tmp_path, "photos/a.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(UsageError) as caught:
        source_at(tmp_path / name, **options)
    assert message in str(caught.value)


def test_sources_read_through_fsspec(tmp_path):
    make_files(tmp_path, "photos/train/cat/a.png")
    write_recordio(tmp_path / "a.rec", RECORDS)
    write_hdf5(tmp_path / "a.h5", {"data": pixels(0, 2, 8, 8, 3)})
    write_lmdb(tmp_path / "db", {b"k": image(2)})
    np.save(tmp_path / "a-labels.npy", [4, 5])
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path), root, recursive=True)
    for name in ("photos", "photos/*/*/*.png"):
        sample = samples_of(source_at(f"{root}/{name}"))["train:train/cat/a.png"]
        assert (sample.data, sample.origin.path) == (image(0), f"{root}/photos/train/cat/a.png")
    sample = samples_of(source_at(f"{root}/*.rec"))["1"]
    assert (sample.data, sample.origin.path) == (image(1), f"{root}/a.rec")
    assert samples_of(source_at(f"{root}/db"))["k"].data == image(2)
    source = source_at(f"{root}/a.h5")
    assert Planned(source).labels == [4, 5]
    np.testing.assert_array_equal(samples_of(source)["1"].pixels, pixels(0, 2, 8, 8, 3)[1])


def test_a_folder_needs_no_format_library(tmp_path):
    make_files(tmp_path, "a.png")
    script = (
        "import sys; from beam_pipelines.sources.detect import SourceOptions, open_source;"
        "open_source(sys.argv[1], SourceOptions()); print({'h5py', 'lmdb', 'apache_beam'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"
