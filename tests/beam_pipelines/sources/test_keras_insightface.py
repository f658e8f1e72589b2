import pickle

import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.trainers import keras_insightface
from tests.beam_pipelines.sources.reading import Planned, image, make_files, samples_of
from tests.beam_pipelines.sources.tfrecords.writing import opened, stands_at_its_origin, write_examples
from tests.outputs import convert, rejects, tf_records

KEYS = [f"{number % 3}/{number}.jpg" for number in range(10)]
CLASSES = [number % 3 for number in range(10)]
EMBEDDINGS = np.random.default_rng(0).normal(size=(10, 6))


def write_index(path, prefix="faces/", save=np.savez, kind="U", **arrays):
    names = np.array([prefix + key for key in KEYS], kind)
    save(path, **{"image_names": names, "image_classes": CLASSES} | arrays)
    return path


def index_at(path):
    return pickle.loads(pickle.dumps(keras_insightface.IndexSource(str(path), SourceOptions())))


def assert_whole(source, dtype=None):
    found = Planned(source)
    assert (found.keys, found.labels) == (KEYS, CLASSES)
    samples = list(samples_of(source).values())
    assert [sample.data for sample in samples] == [image(number) for number in range(10)]
    assert all(map(stands_at_its_origin, samples))
    if dtype:
        np.testing.assert_array_equal(
            [one.embedding for one in samples], EMBEDDINGS.astype(dtype), strict=True
        )


@pytest.mark.parametrize(("save", "kind", "dtype"), [(np.savez, "U", "f4"), (np.savez_compressed, "S", "f2")])
def test_embeddings_follow_their_images(tmp_path, monkeypatch, save, kind, dtype):
    monkeypatch.setattr(keras_insightface, "PARTITION_ROWS", 4)
    make_files(tmp_path / "faces", *KEYS)
    source = index_at(
        write_index(tmp_path / "a.npz", "faces/", save, kind, embeddings=EMBEDDINGS.astype(dtype))
    )
    assert_whole(source, dtype)
    assert samples_of(source, every=3)[KEYS[7]].embedding.tolist() == EMBEDDINGS.astype(dtype)[7].tolist()
    assert not source.notices


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_distillation_tfrecord(tf, tmp_path, dtype):
    make_files(tmp_path / "faces", *KEYS)
    examples = [
        {"image_names": f"/gone/faces/{key}".encode(), "image_classes": label, "embeddings": row.tobytes()}
        for key, label, row in zip(KEYS, CLASSES, EMBEDDINGS.astype(dtype), strict=True)
    ]
    examples[0] |= {"classes": 3, "emb_shape": 6, "total": 10, "use_fp16": int(dtype == "f2")}
    write_examples(tf, tmp_path / "a.tfrecord", examples)
    assert_whole(opened(tmp_path / "a.tfrecord"), dtype)
    assert not opened(tmp_path / "a.tfrecord").files


@pytest.mark.parametrize(
    ("images", "prefix"),
    [
        ("far/away", "{root}/far/away/"),
        ("cwd/sets/x", "./sets/x/"),
        ("project/sets/x", "../sets/x/"),
        ("project/sets/x", "/old/home/sets/x/"),
        ("project/indexes/x", "D:\\old\\x\\"),
        ("project/indexes/faces", "/old/renamed/"),
        ("project/indexes", "/old/renamed/"),
    ],
)
def test_images_are_found_where_they_were_or_near_the_index(tmp_path, monkeypatch, images, prefix):
    make_files(tmp_path / images, *KEYS)
    for folder in ("cwd", "project/indexes"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(tmp_path / "cwd")
    source = index_at(
        write_index(tmp_path / "project/indexes/faces_shuffle.npz", prefix.format(root=tmp_path))
    )
    monkeypatch.chdir(tmp_path)
    assert_whole(source)


def test_another_set_with_the_same_file_names_is_not_taken(tmp_path):
    make_files(tmp_path, *KEYS, "indexes/note")
    with pytest.raises(UsageError, match=r"a\.npz names images that cannot be found, such as /old/faces/0/0"):
        index_at(write_index(tmp_path / "indexes/a.npz", "/old/faces/"))


@pytest.mark.parametrize("change", ["image", "index"])
def test_a_missing_image_is_a_reject_and_a_change_is_noticed(tf, tmp_path, change):
    make_files(tmp_path / "faces", *KEYS[:9])
    path = write_index(tmp_path / "a.npz", embeddings=EMBEDDINGS)
    convert(path, tmp_path / "out")
    assert rejects(tmp_path / "out") == {"0/9.jpg": "cannot read the file: no such file or directory"}
    written = {one["key"]: one["embedding"] for one in tf_records(tf, tmp_path / "out")}
    assert written == {key: EMBEDDINGS[n].astype("<f4").tobytes() for n, key in enumerate(KEYS[:9])}
    if change == "image":
        (tmp_path / "faces" / KEYS[0]).write_bytes(image(1))
    else:
        write_index(path, embeddings=EMBEDDINGS[:, :5].copy())
    with pytest.raises(UsageError, match="the input has changed"):
        convert(path, tmp_path / "out")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image_classes": [1]}, r"image_classes in .*a\.npz should be 10 numbers"),
        ({"embeddings": np.zeros(10)}, "should be 10 vectors"),
        ({"image_names": np.array(KEYS, object)}, "not plain rows"),
    ],
)
def test_wrong_arrays_are_named(tmp_path, arrays, message):
    with pytest.raises(UsageError, match=message):
        index_at(write_index(tmp_path / "a.npz", **arrays))


def test_a_truncated_index_is_named(tmp_path):
    path = write_index(tmp_path / "a.npz")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UsageError, match=r"a\.npz cannot be read as NPZ"):
        index_at(path)
