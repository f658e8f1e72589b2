import datetime
import gzip
import pickle
import shutil
import struct

import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from tests.beam_pipelines.sources.reading import Planned, entries_of, overwrite, pixels, source_at
from tests.outputs import convert, tf_records

COLOUR = pixels(0, 6, 32, 32, 3)
PLANES = COLOUR.transpose(0, 3, 1, 2).reshape(6, 3072)
DIGITS = np.arange(1, 11, dtype=np.uint8)[:, None, None] * np.ones((28, 28), np.uint8)
"""The digit d is a square of the value d + 1."""


def read_all(path, **options):
    found = Planned(path, **options)
    return np.stack(found.of("pixels")), found.placed


def write_idx(path, array):
    data = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_mnist(folder, prefix, images, labels, ending=""):
    write_idx(folder / f"{prefix}-labels-idx1-ubyte{ending}", np.array(labels))
    return write_idx(folder / f"{prefix}-images-idx3-ubyte{ending}", images)


def test_the_mnist_of_the_corpus_converts_whole(corpus, tf, tmp_path):
    manifest = convert(corpus / "mnist", tmp_path, order="source", encoding="raw")
    (split,) = manifest.splits
    records = tf_records(tf, tmp_path, split)
    assert (len(records), manifest.rejected) == (10_000, 0)
    assert [record["label"] for record in records[:5]] == [7, 2, 1, 0, 4]
    stored = gzip.decompress((corpus / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    assert b"".join(record["image"] for record in records) == stored[16:]


def test_mnist_has_two_splits_and_its_compressed_copies_count_once(tmp_path):
    digits = pixels(0, 3, 28, 28)
    for ending in ("", ".gz"):
        write_mnist(tmp_path, "train", digits[:2], [4, 9], ending)
    write_mnist(tmp_path, "t10k", digits[2:], [1], ".gz")
    images, placed = read_all(tmp_path)
    assert placed == [("test", 1), ("train", 4), ("train", 9)]
    np.testing.assert_array_equal(images[..., 0], digits[[2, 0, 1]])


def test_stacked_mnist_is_seeded_and_its_label_spells_its_planes(tmp_path):
    write_mnist(tmp_path, "train", DIGITS, range(10), ".gz")
    write_mnist(tmp_path, "t10k", DIGITS * 0, range(10))
    options = {"input_format": "stacked_mnist", "stacked_count": 5000}
    images, placed = read_all(tmp_path, **options)
    labels = [label for _, label in placed]
    assert images.shape == (5000, 32, 32, 3)
    assert [int("".join(map(str, image[2, 29] - 1))) for image in images] == labels
    assert np.count_nonzero(images) == 5000 * 28 * 28 * 3
    assert len(set(labels)) > 980
    assert labels[:100] != labels[4096:4196]
    assert Planned(tmp_path, **options).labels == labels
    assert Planned(tmp_path, **options, stacked_seed=0).labels != labels


def write_cifar(folder, edition):
    """Four training images and two test images, labelled 0, 1, 0, ...; coarse labels are all 1."""
    folder.mkdir(parents=True)
    is_ten, is_binary = "100" not in edition, "bin" in edition
    batches = {"data_batch_1": (0, 2), "data_batch_2": (2, 4), "test_batch": (4, 6)}
    for name, (start, stop) in (batches if is_ten else {"train": (0, 4), "test": (4, 6)}).items():
        fine, data = [row % 2 for row in range(start, stop)], PLANES[start:stop]
        labels = {"labels": fine} if is_ten else {"coarse_labels": [1] * len(fine), "fine_labels": fine}
        if is_binary:
            (folder / f"{name}.bin").write_bytes(
                np.column_stack([*labels.values(), data]).astype("u1").tobytes()
            )
        else:
            batch = {"filenames": [b"a.png"] * len(fine), "batch_label": "batch", "data": data} | labels
            (folder / name).write_bytes(pickle.dumps(batch, 2))
    names = {"fine_label_names": ["cat", "dog"], "coarse_label_names": ["plant", "pet"]}
    if is_binary:
        for name, listed in ({"batches.meta": ["cat", "dog"]} if is_ten else names).items():
            (folder / f"{name}.txt").write_text("\n".join(listed) + "\n\n")
    else:
        meta = {"label_names": [b"cat", b"dog"], "num_vis": 3072} if is_ten else names
        (folder / ("batches.meta" if is_ten else "meta")).write_bytes(pickle.dumps(meta, 2))
    return folder


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    "edition", ["cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python", "cifar-100-binary"]
)
def test_every_edition_of_cifar(tmp_path, edition, is_packed):
    path = write_cifar(tmp_path / "in" / edition, edition)
    path = shutil.make_archive(tmp_path / "download", "gztar", tmp_path / "in") if is_packed else path
    images, placed = read_all(path)
    rows = [4, 5, 0, 1, 2, 3] if "100" in edition else range(6)
    np.testing.assert_array_equal(images, COLOUR[rows])
    assert placed == [("test" if row > 3 else "train", row % 2) for row in rows]
    found = Planned(path)
    assert (found.classes, found.of("attributes")) == (["cat", "dog"], [None] * 6)
    if "100" in edition:
        found = Planned(path, label_dataset="coarse_labels")
        assert (found.names, found.of("attributes")) == (["pet"] * 6, [None] * 6)


def test_a_cifar_download_converts_with_its_splits_and_names(tmp_path, tf):
    write_cifar(tmp_path / "in/cifar-10-batches-py", "py")
    manifest = convert(shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "in"), tmp_path / "out")
    assert list(manifest.classes) == ["cat", "dog"]
    assert [len(tf_records(tf, tmp_path / "out", split)) for split in ("train", "test")] == [4, 2]


def write_svhn(path, compress):
    from scipy.io import savemat

    labels = np.array([[1], [10], [3], [9], [10], [2]], np.uint8)
    savemat(path, {"X": COLOUR.transpose(1, 2, 3, 0), "y": labels, "note": "text"}, do_compression=compress)
    return path


@pytest.mark.parametrize("compress", [False, True])
def test_svhn_from_matlab_calls_its_tens_zeros(tmp_path, compress):
    images, placed = read_all(write_svhn(tmp_path / "train_32x32.mat", compress))
    np.testing.assert_array_equal(images, COLOUR)
    assert [label for _, label in placed] == [1, 0, 3, 9, 0, 2]


def test_svhn_from_pickles(tmp_path):
    for number in (1, 2, 3):
        rows = slice(2 * number - 2, 2 * number)
        pair = COLOUR.transpose(0, 3, 1, 2)[rows], np.arange(6, dtype=np.uint8)[rows]
        (tmp_path / f"train_{number}.pkl").write_bytes(pickle.dumps(pair, number + 1))
    images, placed = read_all(tmp_path)
    np.testing.assert_array_equal(images, COLOUR)
    assert placed == [("train", label) for label in range(6)]


def test_a_wrong_or_damaged_file_is_explained(tmp_path):
    def cut(path):
        path.write_bytes(path.read_bytes()[:-100])
        return path

    garbled = write_svhn(tmp_path / "garbled.mat", True)
    overwrite(garbled, 9000, b"????")
    (tmp_path / "code.pkl").write_bytes(pickle.dumps((COLOUR, datetime.date(2000, 1, 1))))
    for path, cause in {
        cut(write_mnist(tmp_path, "a", DIGITS, range(10))): "cut short",
        cut(write_mnist(tmp_path, "b", pixels(0, 10, 28, 28), range(10), ".gz")): "cut short",
        write_mnist(tmp_path, "c", DIGITS, range(9)): "one label for each of the 10",
        cut(write_cifar(tmp_path / "py", "py") / "test_batch"): "damaged or cut short",
        cut(write_cifar(tmp_path / "bin", "bin") / "test_batch.bin"): "records of 3073 bytes",
        cut(write_svhn(tmp_path / "cut.mat", True)): "cut short",
        garbled: "data check",
        tmp_path / "code.pkl": "datetime.date, which is not allowed",
    }.items():
        with pytest.raises(UsageError, match=f"{path.name}.*{cause}"):
            entries_of(source_at(path))
