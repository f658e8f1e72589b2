import os
import pickle

import lmdb
import msgpack
import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.lmdb import source as lmdb_source
from tests.beam_pipelines.sources.reading import entries_of, image, pixels, samples_of, source_at, write_lmdb
from tests.beam_pipelines.sources.tfrecords.writing import stands_at_its_origin
from tests.outputs import convert, tf_records

IMAGES = [image(number) for number in range(200)]


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(lmdb_source, "PARTITION_LEAVES", 3)


def test_corpus_crnn(tf, corpus, tmp_path):
    manifest = convert(corpus / "lmdb/crnn", tmp_path)
    with lmdb.open(str(corpus / "lmdb/crnn"), readonly=True, lock=False) as database, database.begin() as txn:
        expected = {
            f"image-{n:09d}": (txn.get(b"image-%09d" % n), txn.get(b"label-%09d" % n)) for n in range(1, 11)
        }
    assert {one["key"]: (one["image"], one["text"]) for one in tf_records(tf, tmp_path)} == expected
    assert (manifest.samples, manifest.classes) == (10, [])


def test_crnn_texts_follow_their_images_and_a_missing_one_is_a_reject(tmp_path):
    texts = {number: "語" * (number % 90) for number in range(1, 201) if number != 77}
    values = {b"image-%09d" % number: data for number, data in enumerate(IMAGES, start=1)}
    values |= {b"label-%09d" % number: text.encode() for number, text in texts.items()}
    write_lmdb(tmp_path, values | {b"num-samples": b"200"})
    source = source_at(tmp_path)
    samples = samples_of(source)
    assert "label-000000077, is missing" in samples.pop("image-000000077").drop.reason
    assert [(one.data, one.text) for one in samples.values()] == [(IMAGES[n - 1], texts[n]) for n in texts]
    assert all(map(stands_at_its_origin, samples.values()))
    assert "too few keys for the 200 samples" in source.notices[0]


def test_rosinality_gives_the_images_of_one_side(tmp_path):
    sides = {side: [data + b"%d" % side for data in IMAGES] for side in (16, 128, 1024, 160)}
    values = {b"%d-%05d" % (side, n): data for side in sides for n, data in enumerate(sides[side], 99_900)}
    write_lmdb(tmp_path, values | {b"length": b"200"})
    assert "16, 128, 160, 1024. Reading 1024" in source_at(tmp_path).notices[0]
    for resolution in (None, 16, 160):
        side = resolution or 1024
        found = {key: one.data for key, one in samples_of(source_at(tmp_path, resolution=resolution)).items()}
        assert found == {f"{side}-{number:05d}": data for number, data in enumerate(sides[side], 99_900)}
    with pytest.raises(UsageError, match=r"--resolution 64: .*data\.mdb has 16, 128"):
        source_at(tmp_path, resolution=64)


def test_basicsr_is_checked_against_its_list(tmp_path):
    values = {b"0001 a.b_s001": IMAGES[0], b"0002": IMAGES[1]}
    write_lmdb(tmp_path, values)
    lines = [f"{key.decode()}.png (8,8,3) 1\n" for key in (*values, b"0003")]
    for listed, notices in ((2, 0), (3, 1)):
        (tmp_path / "meta_info.txt").write_text("".join(lines[:listed]))
        source = source_at(tmp_path)
        assert {key.encode(): sample.data for key, sample in samples_of(source).items()} == values
        assert len(source.notices) == notices


def write_folder2lmdb(path, dumps, items):
    values = {b"%d" % number: dumps(item) for number, item in enumerate(items)}
    write_lmdb(
        path, values | {b"__keys__": dumps(list(values)), b"__len__": dumps(len(values))}, subdir=False
    )


@pytest.mark.parametrize(
    ("dumps", "pair"),
    [
        (pickle.dumps, lambda data, label: ((data,), np.array([label]))),
        (lambda item: pickle.dumps(item, 2), lambda data, label: (data, np.int64(label))),
        (pickle.dumps, lambda data, label: [np.frombuffer(data, np.uint8), label]),
        (msgpack.packb, lambda data, label: (data, label)),
        (lambda item: msgpack.packb(item, use_bin_type=False), lambda data, label: ([data], [label])),
    ],
)
def test_folder2lmdb_in_a_single_file(tmp_path, dumps, pair):
    write_folder2lmdb(tmp_path / "train.lmdb", dumps, [pair(data, n % 9) for n, data in enumerate(IMAGES)])
    for path in (tmp_path / "train.lmdb", tmp_path):
        source = source_at(path)
        assert {entry.key: entry.label for entry in entries_of(source)} == {str(n): n % 9 for n in range(200)}
    samples = samples_of(source_at(tmp_path / "train.lmdb"))
    assert [samples[str(number)].data for number in range(200)] == IMAGES
    assert all(stands_at_its_origin(sample) for sample in samples.values() if sample.origin)


def test_folder2lmdb_with_pixels_and_odd_values(tmp_path):
    write_folder2lmdb(tmp_path / "a", pickle.dumps, [(pixels(0, 1, 4, 5, 3), "cat"), (IMAGES[0], 0.5), 7])
    source = source_at(tmp_path / "a")
    assert [(entry.label, bool(entry.fault)) for entry in entries_of(source)] == [
        ("cat", 0),
        (None, 1),
        (None, 1),
    ]
    np.testing.assert_array_equal(samples_of(source)["0"].pixels, pixels(0, 4, 5, 3))


def test_folder2lmdb_runs_no_code_and_names_what_it_cannot_read(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_folder2lmdb(tmp_path / "a", pickle.dumps, [(IMAGES[0], Maker())])
    with pytest.raises(UsageError, match=r"a is LMDB.*mkdir, which is not allowed"):
        source_at(tmp_path / "a")
    assert not (tmp_path / "made").exists()
    write_folder2lmdb(tmp_path / "b", lambda item: bytes(16) + b"arrow", [0])
    with pytest.raises(UsageError, match="neither a pickle nor msgpack"):
        source_at(tmp_path / "b")
