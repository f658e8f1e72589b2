import base64
import gzip
import io
import random

import numpy as np
import pytest
from PIL import Image

from beam_pipelines.errors import UsageError
from beam_pipelines.meaning.classes import NOT_A_CLASS
from beam_pipelines.sources.base import NoImagesError
from beam_pipelines.sources.tfrecords import framing
from beam_pipelines.sources.tfrecords import source as tfrecord_source
from tests.beam_pipelines.sources.reading import Planned, entries_of, image, overwrite, pixels, samples_of
from tests.beam_pipelines.sources.tfrecords.writing import opened, stands_at_its_origin, write_examples
from tests.outputs import convert, tf_examples, tf_records

IMAGES = {f"{number:03d}": image(number) for number in range(60)}
EXAMPLES = [{"id": key.encode(), "image": data, "label": int(key) % 7} for key, data in IMAGES.items()]
PIXELS = pixels(0, 4, 6, 3)
SIZES = {"height": 4, "width": 6}


def data_of(source):
    return {key: sample.data for key, sample in samples_of(source).items()}


def faults_of(source):
    return [entry.fault for entry in entries_of(source) if entry.fault]


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(tfrecord_source, "PARTITION_BYTES", 1001)
    monkeypatch.setattr(framing, "_RUN_UP", 1500)
    monkeypatch.setattr(framing, "_SEARCH_BYTES", 50)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_every_record_is_read_once(tf, tmp_path, small_partitions, compression):
    write_examples(tf, tmp_path / "a", EXAMPLES, compression)
    source = opened(tmp_path / "a")
    found = Planned(source)
    assert (found.keys, found.labels) == (list(IMAGES), [int(key) % 7 for key in IMAGES])
    assert data_of(source) == IMAGES
    assert all(IMAGES[key] == sample.data for key, sample in samples_of(source, every=3).items())
    assert (len(list(source.partitions())) > 10) == source.seekable == (not compression)
    for sample in samples_of(source).values():
        assert sample.origin is None if compression else stands_at_its_origin(sample)


def test_records_inside_a_payload_are_not_samples(tf, tmp_path, small_partitions):
    write_examples(tf, tmp_path / "inner", EXAMPLES[:2])
    write_examples(
        tf, tmp_path / "a", [one | {"note": (tmp_path / "inner").read_bytes()} for one in EXAMPLES]
    )
    assert [entry.key for entry in entries_of(opened(tmp_path / "a"))] == list(IMAGES)


def test_a_length_that_starts_like_gzip_is_still_a_length(tf, tmp_path):
    size = write_examples(tf, tmp_path / "a", [{"image": image() + bytes(30_000)}])[1] - 16
    write_examples(tf, tmp_path / "a", [{"image": image() + bytes(30_000 + 0x8B1F - size)}])
    assert (tmp_path / "a").read_bytes()[:2] == b"\x1f\x8b"
    assert list(data_of(opened(tmp_path / "a"))) == ["@0"]


@pytest.mark.parametrize("kind", ["overwritten", "zeroed", "removed"])
def test_damage_loses_only_the_records_that_it_touches(tf, tmp_path, small_partitions, kind):
    offsets = write_examples(tf, tmp_path / "a", EXAMPLES)
    stored, rng = (tmp_path / "a").read_bytes(), random.Random(0)
    for _ in range(25):
        start = rng.choice([rng.randrange(offsets[50]), rng.choice(offsets[:50]) + 1])
        end = start + rng.choice([1, 30, 2500])
        filler = {
            "overwritten": bytes(byte ^ 0x55 for byte in stored[start:end]),
            "zeroed": bytes(end - start),
        }
        damaged = stored[:start] + filler.get(kind, b"") + stored[end:]
        (tmp_path / "a").write_bytes(damaged)
        whole = [key for n, key in enumerate(IMAGES) if stored[offsets[n] : offsets[n + 1]] in damaged]
        source = opened(tmp_path / "a")
        assert data_of(source) == {key: IMAGES[key] for key in whole}
        assert len(faults_of(source)) == (len(whole) < 60)
        assert all("a is damaged" in fault and "reading goes on" in fault for fault in faults_of(source))


def test_truncation_keeps_the_whole_records(tf, tmp_path):
    offsets = write_examples(tf, tmp_path / "a", EXAMPLES)
    stored = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(stored[: offsets[40] + 20])
    assert list(data_of(opened(tmp_path / "a"))) == list(IMAGES)[:40]
    assert ["ends inside the record" in fault for fault in faults_of(opened(tmp_path / "a"))] == [True]
    (tmp_path / "a").write_bytes(gzip.compress(stored, 0)[: offsets[40] + 100])
    assert list(data_of(opened(tmp_path / "a"))) == list(IMAGES)[:40]
    assert ["later records are lost" in fault for fault in faults_of(opened(tmp_path / "a"))] == [True]


def test_a_record_damaged_after_the_scan_is_a_reject(tf, tmp_path):
    offsets = write_examples(tf, tmp_path / "a", EXAMPLES[:3])
    source = opened(tmp_path / "a")
    entries = entries_of(source)
    overwrite(tmp_path / "a", offsets[1] + 50, b"oops")
    assert [bool(sample.drop) for sample in source.read(next(source.partitions()), entries)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ({"image_raw": PIXELS.tobytes(), "depth": 3, **SIZES}, {}),
        ({"image_raw": PIXELS.tobytes(), **SIZES}, {}),
        (
            {
                "image": base64.urlsafe_b64encode(PIXELS.tobytes()),
                "image_channels": 3,
                "image_height": 4,
                "image_width": 6,
            },
            {},
        ),
        ({"image": PIXELS.tobytes(), "shape": [4, 6, 3]}, {}),
        ({"x": PIXELS.tobytes()}, {"image_feature": "x", "image_shape": (4, 6, 3)}),
        ({"img": PIXELS.transpose(2, 0, 1).tobytes()}, {"image_shape": (4, 6, 3), "axes": "NCHW"}),
        ({"image": PIXELS.ravel().tolist(), **SIZES}, {}),
        ({"image": (PIXELS.ravel() / 127.5 - 1).tolist(), **SIZES}, {"pixel_range": (-1, 1)}),
        (
            {"image": (PIXELS / 255).astype("<f4").tobytes()},
            {"image_shape": (4, 6, 3), "pixel_range": (0, 1)},
        ),
    ],
)
def test_bare_pixels(tf, tmp_path, example, options):
    write_examples(tf, tmp_path / "a", [example])
    np.testing.assert_array_equal(samples_of(opened(tmp_path / "a", **options))["@0"].pixels, PIXELS)


def test_pixels_that_start_like_a_file_and_a_file_as_long_as_its_pixels(tf, tmp_path):
    png, raw = image(), b"\xff\xd8\xff" + bytes(69)
    write_examples(
        tf, tmp_path / "a", [{"image": raw, **SIZES}, {"image": png, "height": 1, "width": len(png)}]
    )
    first, second = samples_of(opened(tmp_path / "a")).values()
    assert (first.pixels.tobytes(), second.data) == (raw, png)


def test_imagenet_keeps_its_labels_or_ranks_its_synsets(tf, tmp_path):
    examples = [
        {
            "image/encoded": image(label, "JPEG"),
            "image/format": b"JPEG",
            "image/filename": b"%d.JPEG" % label,
            "image/class/label": label,
            "image/class/synset": b"n0%d" % label,
            "image/height": 8,
            "image/width": 8 + label,
        }
        for label in (2, 1)
    ]
    write_examples(tf, path := tmp_path / "train-00000-of-01024", examples)
    (tmp_path / "labels.txt").write_text("0:background\n1:tench, Tinca\n2:goldfish\n")
    found = Planned(path)
    assert (found.keys, found.labels) == (["2.JPEG", "1.JPEG"], [2, 1])
    assert found.classes == ["background", "tench, Tinca", "goldfish"]
    manifest = convert(path, tmp_path / "out", label_feature="image/class/synset")
    assert manifest.classes == ["n01", "n02"]
    assert {one["key"]: one["label"] for one in tf_records(tf, tmp_path / "out")} == {
        "1.JPEG": 0,
        "2.JPEG": 1,
    }


def test_features_by_name_and_labels_that_are_not_classes(tf, tmp_path):
    example = {"a": image(0), "b": image(1), "name": 5, "hot": [0.0, 0.0, 1.0], "pose": [0.5, 2.0]}
    write_examples(tf, tmp_path / "a", [example])
    found = Planned(tmp_path / "a", image_feature="b", key_feature="name", label_feature="hot")
    assert (found.keys, found.of("data"), found.labels) == (["5"], [image(1)], [2])
    [sample] = Planned(tmp_path / "a", image_feature="a", label_feature="pose", keep_columns="name").samples
    assert (sample.label, sample.attributes.tolist()) == (None, [0.5, 2])


def test_labels_txt_names_whichever_feature_is_the_label_in_any_encoding(tf, tmp_path):
    write_examples(tf, path := tmp_path / "a", [{"image": image(), "kind": kind} for kind in (1, 0)])
    (tmp_path / "labels.txt").write_text("crème\nthé\n", encoding="cp1252")
    with pytest.raises(UsageError, match="--label_encoding cp1252"):
        Planned(path, label_feature="kind")
    assert Planned(path, label_feature="kind", label_encoding="cp1252").names == ["thé", "crème"]


def test_a_misspelled_feature_is_refused(tf, tmp_path):
    write_examples(tf, tmp_path / "a", EXAMPLES)
    with pytest.raises(UsageError, match="--label_feature lable: .* Did you mean label"):
        Planned(tmp_path / "a", label_feature="lable")


def test_an_odd_record_is_a_reject(tf, tmp_path):
    odd = [{"id": b"bare", "label": 1}, {"id": b"half", "image": image(), "label": 0.5}]
    write_examples(tf, tmp_path / "a", EXAMPLES + odd)
    assert Planned(tmp_path / "a").rejects == {"bare": "the record has no feature image", "half": NOT_A_CLASS}


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        ({"words": b"hello"}, {}, "no feature that is plainly an image. Its features are words"),
        ({"a": image(), "b": image()}, {}, r"--image_feature a\s+--image_feature b"),
        ({"image": image()}, {"image_feature": "imag"}, "Did you mean image"),
        ({"image_raw": bytes(72)}, {}, "72 bytes.*--image_shape"),
        ({"image_raw": bytes(71), **SIZES}, {}, "nor 4x6 pixels"),
        ({"image": [0.5] * 72, **SIZES}, {}, "--pixel_range"),
    ],
)
def test_a_file_that_needs_a_flag_names_it(tf, tmp_path, example, options, message):
    write_examples(tf, tmp_path / "some.tfrecord", [example])
    with pytest.raises(UsageError, match=f"(?s){message}") as raised:
        Planned(tmp_path / "some.tfrecord", **options)
    assert "some.tfrecord" in str(raised.value)


def test_other_files_are_refused(tf, tmp_path):
    for content in (b"not records at all", gzip.compress(b"nor is this a record")):
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(UsageError, match="a holds no whole record"):
            opened(tmp_path / "a")
    with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
        writer.write(b"\xff\xff\xff")
    with pytest.raises(NoImagesError, match=r"not of tf\.train\.Example"):
        opened(tmp_path / "a")


def test_corpus_cifar10(tf, corpus, tmp_path):
    manifest = convert(corpus / "tfrecord/cifar10", tmp_path / "out")
    expected = tf_examples(tf, corpus / "tfrecord/cifar10/test/cifar10_test.tfrecord")
    (split,) = manifest.splits
    written = {one["key"]: (one["image"], one["label"]) for one in tf_records(tf, tmp_path / "out", split)}
    assert written == {one["id"][0].decode(): (one["image"][0], one["label"][0]) for one in expected}
    assert (len(written), manifest.classes[7]) == (128, "horse")


def test_corpus_tfrecorder(tf, corpus, tmp_path):
    convert(corpus / "tfrecord/tfrecorder", tmp_path / "out")
    (path,) = (corpus / "tfrecord/tfrecorder").glob("*.gz")
    (tmp_path / "plain").write_bytes(gzip.decompress(path.read_bytes()))
    written = {one["key"]: one for one in tf_records(tf, tmp_path / "out", "validation")}
    assert len(written) == 2
    for example in tf_examples(tf, tmp_path / "plain"):
        record = written[example["image_name"][0].decode()]
        picture = Image.open(io.BytesIO(record["image"]))
        assert picture.tobytes() == base64.urlsafe_b64decode(example["image"][0])
        assert (picture.width, record["label"]) == (example["image_width"][0], example["label"][0])
