import io
import random
import zlib

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import from_function, open_dataset
from tests.inputs import image_bytes, write_files
from tests.outputs import contents, convert, data_files, rejects
from tests.trust.fuzz import damaged


def saved(chance):
    pixels = np.random.default_rng(chance.randrange(9)).integers(0, 256, (24, 32, 3), np.uint8)
    image, exif = Image.fromarray(pixels).convert(chance.choice(["RGB", "RGB", "L", "CMYK"])), Image.Exif()
    exif[0x0112] = chance.choice([1, 1, 6])
    details = [
        {},
        {},
        {"exif": exif},
        {"progressive": True},
        {"restart_marker_rows": 1},
        {"comment": b"\xff\xda"},
    ]
    image.save(file := io.BytesIO(), "JPEG", **chance.choice(details))
    return file.getvalue() + chance.choice([b"", b"", b"\0", b"\xff", b"\xff\xd9"])


@pytest.mark.parametrize(
    "flags", [{}, {"channels": 3}, {"max_pixels": 700}, {"layout": "webdataset"}], ids=str
)
def test_a_whole_task_gives_what_the_steps_give_one_by_one(tmp_path, flags):
    chance = random.Random(0)
    files = [saved(chance) for _ in range(400)]
    files = [damaged(data, chance) if chance.random() < 0.6 else data for data in files]
    files += [b"", b"\xff", b"\xda\xff\xd9", image_bytes(0), image_bytes(0, format="PNG")]
    chance.shuffle(files)
    input = write_files(tmp_path / "in", {f"{number}.jpg": data for number, data in enumerate(files)})
    flags = {"max_rejects": "100%", "max_pixels": 100_000} | flags
    whole = convert(input, tmp_path / "whole", **flags)
    convert(input, tmp_path / "single", steps=[lambda sample: sample], **flags)
    assert whole.written and whole.rejected
    assert data_files(contents(tmp_path / "whole")) == data_files(contents(tmp_path / "single"))


@pytest.mark.parametrize("steps", [[], [lambda sample: sample]], ids=["whole tasks", "one by one"])
def test_a_function_may_fill_one_array_again_and_again(tmp_path, steps):
    frame = np.zeros((4, 4), np.uint8)

    def filled(shade):
        frame[:] = shade
        return frame

    convert(from_function(filled, range(40)), tmp_path / "out", steps=steps)
    shades = {record.key: record.pixels().max() for record in open_dataset(tmp_path / "out")}
    assert shades == {str(shade): shade for shade in range(40)}


def test_an_image_that_a_layout_cannot_pack_takes_none_of_its_batch_with_it(tmp_path):
    files = {f"a/{number}.png": image_bytes(number, (16, 16), "PNG") for number in range(9)}
    chunk = b"IDAT" + bytes(9)
    start = files["a/4.png"].index(b"IDAT") - 4
    broken = (9).to_bytes(4, "big") + chunk + zlib.crc32(chunk).to_bytes(4, "big")
    files["a/4.png"] = files["a/4.png"][:start] + broken + files["a/4.png"][-12:]
    write_files(tmp_path / "in", files)
    manifest = convert(tmp_path / "in", tmp_path / "out", layout="imagenet", check="structure", max_rejects=1)
    assert {record.key for record in open_dataset(tmp_path / "out")} == files.keys() - {"a/4.png"}
    assert (manifest.rejected, "cannot be decoded" in str(rejects(tmp_path / "out"))) == (1, True)
