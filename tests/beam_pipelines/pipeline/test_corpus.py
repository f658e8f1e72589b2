"""Real files through the whole job, read back with TensorFlow."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from beam_pipelines import UsageError
from tests.outputs import convert, rejects, tf_records

THE_24 = {0: 6, 1: 2, 2: 5, 3: 4, 4: 7}


@pytest.fixture
def converted(tf, corpus, tmp_path):
    """Converts a path of the corpus, and gives a split's records with the pixels that TensorFlow sees."""

    def run(path, split="train", **flags):
        out = tmp_path / path.replace("/", "-")
        manifest = convert(corpus / path, out, **flags)
        records = tf_records(tf, out, split)
        for record in records:
            record["pixels"] = tf.io.decode_image(record["image"]).numpy()
            assert record["pixels"].shape == (record["height"], record["width"], record["channels"])
        return manifest, records, rejects(out)

    return run


def test_clothing(converted, corpus):
    manifest, records, rejected = converted("clothing", size=256, encoding="png")
    counts = Counter(manifest.classes[record["label"]] for record in records)
    assert (counts, rejected) == ({"dress": 32, "hat": 14, "shirt": 29, "shoes": 26, "shorts": 25}, {})
    errors = []
    for record in records:
        photo = ImageOps.exif_transpose(Image.open(corpus / "clothing" / record["key"]))
        side = min(photo.size)
        left, top = (photo.width - side) // 2, (photo.height - side) // 2
        expected = photo.crop((left, top, left + side, top + side)).resize((256, 256), Image.LANCZOS)
        errors.append(np.mean((np.asarray(expected, float) - record["pixels"]) ** 2))
    assert 10 * np.log10(255**2 / max(np.median(errors), 1e-9)) >= 45


@pytest.mark.parametrize("name", ["insightface", "insightface_vector_labels", "plain", "split_records"])
def test_recordio(converted, name):
    manifest, records, _ = converted(f"recordio/{name}")
    assert (manifest.samples, manifest.rejected) == (24, 0)
    assert Counter(record["label"] for record in records) == THE_24
    assert {record["pixels"].shape for record in records} == {(112, 112, 3)}


def test_lsun(converted):
    _, records, _ = converted("lmdb/lsun")
    assert [(record["format"], "label" in record) for record in records] == [(b"jpeg", False)] * 24


def test_caffe_and_both_hdf5_files_hold_the_same_pixels_and_labels(converted):
    paths = ["lmdb/caffe", "hdf5/groups_nhwc.h5", "hdf5/pyramid_nchw.h5"]
    found = [converted(path, order="source")[1] for path in paths]
    pairs = [[(record["label"], record["pixels"].tobytes()) for record in records] for records in found]
    assert pairs[0] == pairs[1] == pairs[2]
    assert Counter(label for label, _ in pairs[0]) == THE_24
    assert found[0][0]["pixels"].shape == (32, 32, 3)


def test_hdf5_groups_are_splits(converted):
    manifest, records, _ = converted("hdf5/groups_nhwc.h5", split="test")
    assert (len(records), manifest.splits["train"].records) == (6, 24)


def test_an_lmdb_of_letters_is_refused(converted):
    with pytest.raises(UsageError, match="not_images"):
        converted("lmdb/not_images")


def test_exif(converted):
    _, records, _ = converted("exif", order="source")
    assert [record["pixels"].shape for record in records] == [(1200, 1800, 3)] * 8
    upright = records[0]["pixels"][::8, ::8].astype(int)
    assert max(np.abs(record["pixels"][::8, ::8] - upright).mean() for record in records) < 6


def test_pngsuite(converted):
    _, records, rejected = converted("pngsuite")
    assert (len(records), rejected) == (161, {})


def test_odd_images(converted):
    manifest, _, rejected = converted("images", pixel_range="0,65535")
    assert manifest.samples == 22
    assert set(rejected) <= {"monkey12.jpg"}
