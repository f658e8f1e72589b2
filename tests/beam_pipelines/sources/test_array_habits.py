"""Arrays as MATLAB stores them, arrays of image files, and arrays beside the images."""

import h5py
import numpy as np
import pytest
import scipy.io

from beam_pipelines import open_dataset
from tests.inputs import image_bytes
from tests.outputs import convert

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 10, 12, 3), np.uint8)
LABELS = np.float64([1, 2, 1, 2, 3, 1, 2])


def save_matlab(path, version, **arrays):
    if version == 5:
        scipy.io.savemat(path, arrays)
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, array in arrays.items():
                file[name] = array.T
                file[name].attrs["MATLAB_class"] = np.bytes_(array.dtype.name.replace("float64", "double"))
    with open(path, "r+b") as file:
        file.write(f"MATLAB {version:.1f} MAT-file, Platform: GLNXA64".encode().ljust(116))


@pytest.mark.parametrize("version", [5, 7.3])
@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "colour"])
@pytest.mark.parametrize("vector", [LABELS[None], LABELS[:, None]], ids=["row", "column"])
def test_matlab_stacks_images_along_the_last_axis(tmp_path, version, channels, vector):
    images = PIXELS[..., channels]
    save_matlab(tmp_path / "in.mat", version, images=np.moveaxis(images, 0, -1), labels=vector)
    convert(tmp_path / "in.mat", tmp_path / "out", order="source")
    dataset = open_dataset(tmp_path / "out")
    assert [record.label for record in dataset] == LABELS.tolist()
    np.testing.assert_array_equal([record.pixels().squeeze() for record in dataset], images)


@pytest.mark.parametrize("form", ["variable", "padded", "one for each"])
def test_hdf5_of_image_files_keeps_their_bytes(tmp_path, form):
    files = [image_bytes(number, (16 + number, 16), "PNG") for number in range(5)]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        if form == "variable":
            stored = file.create_dataset("images", (5,), h5py.vlen_dtype("u1"))
            stored[:] = [np.frombuffer(data, "u1") for data in files]
        elif form == "padded":
            file["images"] = np.array(files)
        else:
            for number, data in enumerate(files):
                file[f"ISIC_{number}"] = np.void(data)
    convert(tmp_path / "in.h5", tmp_path / "out", order="source")
    assert [record.image for record in open_dataset(tmp_path / "out")] == files


def test_arrays_beside_the_images_are_columns_or_named_as_unused(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["images"], file["id"], file["caption"] = PIXELS, 2**62 + np.arange(7), list("abcdefg")
        file["age"], file["settings"] = LABELS, np.zeros(3)
    manifest = convert(tmp_path / "in.h5", tmp_path / "out", keep_columns="id", order="source")
    found = [(record.text, record.columns["id"] - 2**62) for record in open_dataset(tmp_path / "out")]
    assert found == list(zip("abcdefg", range(7), strict=True))
    assert [record.attributes.tolist() for record in open_dataset(tmp_path / "out")] == LABELS[
        :, None
    ].tolist()
    assert (manifest.attribute_names, manifest.classes) == (["age"], [])
    assert [unused.example.split()[0] for unused in manifest.unused] == ["settings"]
