import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.sources.trainers import pairs
from tests.beam_pipelines.sources.reading import entries_of, image, samples_of
from tests.beam_pipelines.sources.tfrecords.writing import stands_at_its_origin
from tests.outputs import convert, rejects, tf_records

# An image that is in two pairs is stored once.
IMAGES = [image(number, "JPEG") for number in range(7)]
IMAGES.append(IMAGES[0])
FLAGS = [True, False, False, True]


def source_of(tmp_path, content):
    (tmp_path / "lfw.bin").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    return pickle.loads(pickle.dumps(pairs.PairsSource(str(tmp_path / "lfw.bin"), SourceOptions())))


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "kind", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint8)[:, None].copy()]
)
def test_images_and_flags_in_every_protocol(tmp_path, monkeypatch, protocol, kind):
    monkeypatch.setattr(pairs, "PARTITION_IMAGES", 6)
    flags = FLAGS if kind is bytes else list(np.array(FLAGS)) if kind is bytearray else np.array(FLAGS)
    source = source_of(tmp_path, pickle.dumps((list(map(kind, IMAGES)), flags), protocol))
    assert [(entry.group, entry.label) for entry in entries_of(source)] == [
        (n // 2, FLAGS[n // 2]) for n in range(8)
    ]
    samples = samples_of(source).values()
    assert [sample.data for sample in samples] == IMAGES
    assert all(stands_at_its_origin(sample) if protocol >= 3 else not sample.origin for sample in samples)


def test_a_pickle_of_python_2(tmp_path):
    strings = b"".join(pickle.BINSTRING + struct.pack("<i", len(data)) + data for data in IMAGES[:2])
    samples = samples_of(source_of(tmp_path, b"\x80\x02](" + strings + b"e]\x88a\x86.")).values()
    assert [sample.data for sample in samples] == IMAGES[:2]
    assert all(map(stands_at_its_origin, samples))


def test_opening_holds_one_image_at_a_time(tmp_path):
    images = [IMAGES[0] + bytes([number]) * 100_000 for number in range(100)]
    (tmp_path / "a.bin").write_bytes(pickle.dumps((images, [True] * 50)))
    tracemalloc.start()
    try:
        pairs.PairsSource(str(tmp_path / "a.bin"), SourceOptions())
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_pairs_keep_their_order_and_fall_together(tf, tmp_path):
    source_of(tmp_path, ([*IMAGES[:3], b"no image", *IMAGES[4:]], FLAGS))
    manifest = convert(tmp_path / "lfw.bin", tmp_path / "out")
    (split,) = manifest.splits
    written = [(one["image"], one["label"]) for one in tf_records(tf, tmp_path / "out", split)]
    assert written == [(IMAGES[number], FLAGS[number // 2]) for number in (0, 1, 4, 5, 6, 7)]
    assert (manifest.classes, sorted(rejects(tmp_path / "out"))) == (["different", "same"], ["2", "3"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"weights": [1]}, "not of images and same/different flags"),
        (([b"a", b"b"], [True]), "no encoded images"),
        ((IMAGES, FLAGS[:3]), "8 images and 3 flags"),
        ((IMAGES, [0, 1, 2, 3]), "flags other than true and false"),
        (pickle.dumps((IMAGES, FLAGS))[:2000], "damaged or cut short"),
        ((IMAGES, os.getcwd), "getcwd, which is not allowed"),
    ],
    ids=range(6),
)
def test_other_pickles_are_refused(tmp_path, content, message):
    with pytest.raises(UsageError, match=rf"lfw\.bin.*{message}"):
        source_of(tmp_path, content)
