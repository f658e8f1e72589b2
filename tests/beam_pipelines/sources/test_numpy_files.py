import tracemalloc

import fsspec
import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from tests.beam_pipelines.sources.reading import (
    Planned,
    entries_of,
    overwrite,
    pixels,
    samples_of,
    source_at,
    write_hdf5,
)

IMAGES = pixels(0, 150, 6, 5, 3)
LABELS = np.arange(150) % 7


def images_of(path, every=1, **options):
    return np.stack([sample.pixels for sample in samples_of(source_at(path, **options), every).values()])


@pytest.fixture(params=["npy", "npz", "compressed", "hdf5"])
def save(request, tmp_path):
    def save(images):
        if request.param == "hdf5":
            return write_hdf5(tmp_path / "set.h5", {"images": images, "labels": LABELS})
        if request.param == "npy":
            np.save(tmp_path / "set.npy", images)
            np.save(tmp_path / "set-labels.npy", LABELS)
            return tmp_path / "set.npy"
        (np.savez if request.param == "npz" else np.savez_compressed)(tmp_path / "set.npz", images, LABELS)
        return tmp_path / "set.npz"

    return save


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (IMAGES, {}),
        (np.asfortranarray(IMAGES), {}),
        (IMAGES.transpose(0, 3, 1, 2), {}),
        (IMAGES.transpose(1, 2, 3, 0).copy(), {"axes": "HWCN"}),
        (IMAGES.astype(">i8"), {}),
        (IMAGES.astype("f4"), {}),
        (IMAGES / 255, {}),
        ((IMAGES / 127.5 - 1).astype("f2"), {}),
        (IMAGES.astype("u2") * 257, {"pixel_range": (0, 65535)}),
        (IMAGES.reshape(150, -1) / 255, {"image_shape": (6, 5, 3)}),
        (IMAGES.transpose(0, 3, 1, 2).reshape(150, -1), {"image_shape": (3, 6, 5)}),
    ],
)
def test_every_way_to_store_the_images_gives_them_back(save, stored, options):
    path = save(stored)
    np.testing.assert_array_equal(images_of(path, **options), IMAGES)
    assert Planned(path, **options).labels == LABELS.tolist()


def test_what_was_inferred_is_reported(save):
    digits = pixels(1, 150, 28, 28, 1)
    path = save(digits.reshape(150, 784) / 255)
    np.testing.assert_array_equal(images_of(path), digits)
    notices = " ".join(source_at(path).notices)
    assert "[28, 28]" in notices
    assert "from 0 to 1" in notices


@pytest.mark.parametrize(
    ("stored", "flag"),
    [
        (IMAGES / 255 - 0.5, "--pixel_range"),
        (IMAGES / 60 - 2, "--pixel_range"),
        (IMAGES // 16 * 1.0, "--pixel_range"),
        (IMAGES.astype("u2") * 16, "--pixel_range"),
        (pixels(0, 150, 3072), "--image_shape"),
    ],
)
def test_what_is_not_certain_asks_for_its_flag(save, stored, flag):
    with pytest.raises(UsageError, match=rf"set\..*{flag}"):
        source_at(save(stored))


def test_values_beyond_an_inferred_range_are_rejects_and_beyond_a_given_one_are_clipped(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("beam_pipelines.sources.arrays.source._RANGE_BYTES", 1000)
    stored = IMAGES / 255
    stored[100, 0, 0, 0], stored[101, 0, 0, 0] = 3, np.nan
    np.save(tmp_path / "a.npy", stored)
    inferred = samples_of(source_at(tmp_path / "a.npy"))
    assert [key for key, sample in inferred.items() if sample.drop] == ["100", "101"]
    assert "--pixel_range" in inferred["100"].drop.reason
    given = samples_of(source_at(tmp_path / "a.npy", pixel_range=(0, 1)))
    assert given["100"].pixels[0, 0, 0] == 255
    assert "not finite" in given["101"].drop.reason


def test_splits_come_from_the_names_of_arrays_or_files(tmp_path):
    arrays = {"x_train": IMAGES[:2], "y_train": [3, 4], "x_test": IMAGES[2:3], "y_test": [5]}
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    (tmp_path / "loose").mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "loose" / name, array)
    for name in ("set.npz", "loose"):
        source = source_at(tmp_path / name)
        assert set(Planned(source).placed) == {("train", 3), ("train", 4), ("test", 5)}
        assert not any("Left aside" in notice for notice in source.notices)


def test_remote_files_are_read_in_parts(save):
    path = save(IMAGES)
    root = f"memory://{path.parent.name}"
    fsspec.filesystem("memory").put(str(path.parent), root, recursive=True)
    np.testing.assert_array_equal(images_of(f"{root}/{path.name}"), IMAGES)


@pytest.mark.parametrize("write", [np.save, np.savez_compressed])
def test_memory_stays_far_below_the_array(tmp_path, write):
    with open(tmp_path / "big", "wb") as file:
        write(file, np.zeros((1600, 256, 256), np.uint8))  # 100 MiB
    source = source_at(tmp_path / "big")
    tracemalloc.start()
    try:
        last = list(source.partitions())[-1]
        count = sum(1 for _ in source.read(last, list(source.scan(last))))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == last.stop - last.start
    assert peak < 50 << 20  # zipfile seeks by reading 16 MiB at a time.


def test_a_wrong_file_is_explained(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([IMAGES, None], object))
    np.savez(tmp_path / "objects.npz", images=np.array([IMAGES, None], object))
    np.save(tmp_path / "vector.npy", LABELS)
    np.save(tmp_path / "cut.npy", IMAGES)
    np.savez(tmp_path / "cut.npz", IMAGES)
    for name in ("cut.npy", "cut.npz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    (tmp_path / "text.npy").write_text("hello")
    np.savez_compressed(tmp_path / "garbled.npz", IMAGES)
    np.savez(tmp_path / "stored.npz", IMAGES)
    for name in ("garbled.npz", "stored.npz"):
        overwrite(tmp_path / name, 9000, b"????")
    np.savez_compressed(tmp_path / "shifted.npz", IMAGES)
    (tmp_path / "shifted.npz").write_bytes((tmp_path / "shifted.npz").read_bytes()[10:])
    for name, cause in {
        "shifted.npz": "damaged",
        "objects.npy": "pickled Python objects",
        "objects.npz": "pickled Python objects",
        "vector.npy": "no images",
        "cut.npy": "cut short",
        "cut.npz": "directory",
        "text.npy": "header",
        "garbled.npz": "CRC",
        "stored.npz": "CRC",
    }.items():
        with pytest.raises(UsageError, match=f"{name}.*{cause}"):
            entries_of(source_at(tmp_path / name))
