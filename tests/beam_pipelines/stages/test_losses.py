import io

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import open_dataset
from tests.inputs import image_bytes, write_files
from tests.outputs import convert

RAMP = np.linspace(0, 1, 1200).reshape(30, 40)


def saved(pixels, format, **details):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **details)
    return file.getvalue()


@pytest.mark.parametrize(
    ("levels", "format"),
    [
        ((RAMP * 4095).astype("u2"), "png"),
        ((RAMP * 1023).astype("u2"), "tiff"),
        (np.float32(500 + RAMP * 3000), "tiff"),
    ],
)
def test_a_deep_file_that_is_lost_gets_a_notice_and_pixel_range_saves_it(tmp_path, levels, format):
    input = write_files(tmp_path / "in", {f"a.{format}": saved(levels, format), "b.jpg": image_bytes(0)})
    ends = levels.min().item(), levels.max().item()
    for plan_only in (True, False):
        [notice] = convert(input, tmp_path / "lost", plan_only=plan_only).notices
        assert f"from {ends[0]:g} to {ends[1]:g}" in notice and "--pixel_range" in notice
    assert convert(input, tmp_path / "out", pixel_range=ends).notices == []
    assert np.abs(open_dataset(tmp_path / "out")[f"a.{format}"].pixels()[..., 0] - RAMP * 255).max() < 1


def test_pixel_range_on_ordinary_files_is_named_as_idle(tmp_path):
    input = write_files(tmp_path / "in", {"a.jpg": image_bytes(0)})
    [notice] = convert(input, tmp_path / "out", pixel_range="0,4095").notices
    assert notice.startswith("--pixel_range had no effect")


def test_a_profile_that_is_not_applied_gets_a_notice(tmp_path, corpus):
    profile = min((corpus / "icc").glob("*.icc")).read_bytes()
    photo = saved(np.full((8, 8, 3), (200, 60, 40), np.uint8), "JPEG", icc_profile=profile)
    input = write_files(tmp_path / "in", {"a.jpg": photo, "b.jpg": image_bytes(0)})
    [notice] = convert(input, tmp_path / "plain").notices
    assert "1 had a colour profile" in notice and "--srgb" in notice
    assert convert(input, tmp_path / "out", srgb=True).notices == []
