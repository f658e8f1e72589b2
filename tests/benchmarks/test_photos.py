import re

import numpy as np
import pytest
from PIL import Image

from benchmarks import photos
from benchmarks.race import measure

COLOURS = {"blue": (20, 40, 220), "red": (220, 40, 20)}


@pytest.fixture
def folder(tmp_path):
    """One wide photo a class: its colour, between white margins that a centre crop removes."""
    for name, colour in COLOURS.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        image = Image.new("RGB", (480, 320), "white")
        image.paste(colour, (64, 0, 416, 320))
        image.save(tmp_path / "in" / name / "photo.JPG", quality=95)
    (tmp_path / "in" / "LICENSE").touch()
    return tmp_path / "in"


@pytest.mark.parametrize("script", ["pillow_pool", "opencv_pool", "tf_data"])
def test_the_scripts_do_the_whole_job(script, folder, tmp_path, tf):
    data = photos.repeat(photos.find_photos(folder), 10, tmp_path / "data")
    measure(photos.script(script, data, tmp_path / "out"))
    keys = []
    for record in tf.data.TFRecordDataset(sorted(map(str, (tmp_path / "out").iterdir()))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        keys.append(features["key"].bytes_list.value[0].decode())
        name, colour = list(COLOURS.items())[features["label"].int64_list.value[0]]
        pixels = tf.io.decode_jpeg(features["image"].bytes_list.value[0]).numpy()
        assert name in keys[-1]
        assert pixels.shape == (256, 256, 3)
        assert np.abs(pixels - np.array(colour)).max() < 6
    assert keys != sorted(keys) == sorted(str(path.relative_to(data)) for path in data.glob("*/*"))
    assert len(keys) == 10


def test_psnr_of_a_tenth_of_the_range_is_twenty_decibels():
    black = np.zeros(4, np.uint8)
    assert photos.psnr(black, np.array([51, 0, 0, 0], np.uint8)) == pytest.approx(20)
    assert photos.psnr(black, black) == np.inf


def test_one_command_builds_races_and_reports(folder, tmp_path, capsys):
    photos.main([str(folder), "--count=6", "--rounds=1", "--datasets", f"--scratch={tmp_path}"])
    report = capsys.readouterr().out
    names = re.findall(r"^\| (\w+)", report, re.MULTILINE)
    assert names == ["beam", "Pillow", "OpenCV", "Decode", "Hugging"]
    assert float(re.search(r"median (\S+) dB", report)[1]) > 45
    assert list(tmp_path.iterdir()) == [folder]


def test_a_folder_without_photos_is_named(tmp_path):
    with pytest.raises(SystemExit, match=f"no JPEG files in {tmp_path}"):
        photos.main([str(tmp_path)])
