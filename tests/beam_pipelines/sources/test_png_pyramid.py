import numpy as np

from beam_pipelines import open_dataset
from tests.inputs import image_bytes, write_files
from tests.outputs import convert


def test_the_largest_level_is_read_with_labels_in_the_order_of_the_numbers(tmp_path):
    files = {f"{side}/{n}.png": image_bytes(n, (side, side), "PNG") for side in (4, 8, 16) for n in range(12)}
    np.save(write_files(tmp_path / "in", files) / "labels.npy", np.eye(12, dtype=np.float32))
    for side, flags in ((16, {}), (8, {"resolution": 8})):
        convert(tmp_path / "in", tmp_path / str(side), order="source", **flags)
        found = [(record.label, record.image) for record in open_dataset(tmp_path / str(side))]
        assert found == [(n, files[f"{side}/{n}.png"]) for n in range(12)]


def test_classes_that_are_powers_of_two_are_no_pyramid(tmp_path):
    files = {f"{name}/0.png": image_bytes(0, (16, 16), "PNG") for name in (4, 8, 16)}
    assert convert(write_files(tmp_path / "in", files), tmp_path / "out").classes == ["4", "8", "16"]
