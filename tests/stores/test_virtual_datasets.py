"""An HDF5 virtual dataset reads as zeros where its files are out of reach."""

import h5py
import numpy as np
import pytest

from beam_pipelines import UsageError, storage
from tests.beam_pipelines.stages.by_hand import job_for


def test_a_virtual_dataset_needs_its_files(tmp_path):
    shape = (4, 8, 8, 3)
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = np.full(shape, 7, np.uint8)
    layout = h5py.VirtualLayout(shape, np.uint8)
    layout[:] = h5py.VirtualSource("part.h5", "data", shape)
    with h5py.File(whole := tmp_path / "whole.h5", "w") as file:
        file.create_virtual_dataset("images", layout)
    with job_for(whole, tmp_path / "out").inputs[0].source.open() as arrays:
        assert (arrays["images"][:] == 7).all()

    storage.write(url := f"memory://{tmp_path.name}/whole.h5", whole.read_bytes())
    (tmp_path / "part.h5").unlink()
    for input in (url, whole):
        with pytest.raises(UsageError, match="images is a virtual dataset that needs part.h5"):
            job_for(input, tmp_path / "out")
