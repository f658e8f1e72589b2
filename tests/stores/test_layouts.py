"""Layouts on a bucket. What the same job writes locally is the expected value."""

import io

import numpy as np
import pytest

from beam_pipelines import cli
from tests.inputs import class_folders
from tests.outputs import contents
from tests.stores.fixtures import only_gs, remote_contents
from tests.stores.test_jobs import by_hand, data_files

LAYOUTS = ["distill_npz", "kaggle", "stylegan", "png_pyramid", "stylegan_zip", "imagenet", "tfds", "floats"]


@only_gs
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_has_the_local_bytes_and_verifies(layout, store, tmp_path):
    class_folders(tmp_path / "in", {"cat": 2, "dog": 1})
    output = f"{store.url}/out"
    for place in (tmp_path / "out", output):
        by_hand(tmp_path / "in", place, layout=layout, size=8)
    remote, local = data_files(remote_contents(output)), data_files(contents(tmp_path / "out"))
    if layout == "distill_npz":  # Its index has each image's whole path.
        there, here = (
            np.load(io.BytesIO(files.pop("train.npz")))["image_names"] for files in (remote, local)
        )
        assert list(there) == [name.replace(str(tmp_path), store.url) for name in here]
    assert remote == local
    assert cli.run(["verify", output]) == 0
