import numpy as np
import pytest
from PIL import Image

from tests.transforms.images import convert, difference, on_white, opened, pixels_after, psnr, saved
from transforms.decoding import Decoding, decode
from transforms.sample import Sample


def source_of(path):
    """Three files of 16 bits are nearly black, and so are rejects unless their range is given."""
    data = path.read_bytes()
    if path.name not in ("i_trns.png", "16bit.cropped.tif", "16bit.MM.cropped.tif"):
        return data
    assert "nearly black" in convert(data).drop.reason
    return Sample.from_pixels("key", decode(data, Decoding(pixel_range=(0, 65_535))))


def stored_pixels(path, tf):
    sample = convert(source_of(path))
    assert sample.drop is None, path.name
    pixels = tf.io.decode_image(sample.data).numpy()
    assert pixels.shape == (sample.height, sample.width, sample.channels), path.name
    return pixels


def test_all_eight_orientations_come_out_upright(corpus, tf):
    paths = sorted((corpus / "exif").glob("*.jpg"))
    assert len(paths) == 8
    scene = Image.open(paths[0])
    assert scene.size == (1800, 1200)
    # Each file has its own number painted in the middle; a wrong turn gives about 10 dB.
    assert min(psnr(stored_pixels(path, tf), scene) for path in paths) > 25


def test_pngsuite_shows_what_tensorflow_shows(corpus, tf):
    paths = sorted((corpus / "pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        theirs = tf.io.decode_png(path.read_bytes()).numpy()
        expected = on_white(Image.fromarray(theirs[..., 0] if theirs.shape[2] == 1 else theirs))
        ours = stored_pixels(path, tf)
        assert difference(ours, expected.convert("L") if ours.shape[2] == 1 else expected).max() <= 1, (
            path.name
        )


def test_odd_images_show_what_pillow_shows(corpus, tf):
    paths = sorted((corpus / "images").iterdir())
    assert len(paths) == 22
    for path in paths:
        if path.name == "monkey12.jpg":
            assert convert(path.read_bytes()).drop.reason == "12-bit JPEG is not supported"
            continue
        image = Image.open(path)
        if image.mode.startswith("I"):
            levels = np.asarray(image)
            grey = np.where(levels == image.info.get("transparency"), 255, np.rint(levels / 257))
            image = Image.fromarray(grey.astype(np.uint8))
        assert psnr(pixels_after(source_of(path)), on_white(image)) > 50, path.name
        # Red on black loses much to 4:2:0 chroma, so the yardstick is Pillow's JPEG of the same picture.
        yardstick = psnr(np.asarray(opened(saved(on_white(image), quality=95))), on_white(image))
        assert psnr(stored_pixels(path, tf), on_white(image)) > min(yardstick - 1, 35), path.name


@pytest.mark.parametrize("side", [256, 112, 68, 50, 24])
def test_the_worst_photo_stays_within_45_db_of_pillows_lanczos(corpus, side):
    scores = []
    for path in sorted((corpus / "clothing").glob("*/*.jpg")):
        data = path.read_bytes()
        image = opened(data)
        short = min(image.size)
        left, top = (image.width - short) // 2, (image.height - short) // 2
        expected = image.crop((left, top, left + short, top + short)).resize((side, side), Image.LANCZOS)
        scores.append(psnr(pixels_after(data, f"center_crop|resize({side})"), expected))
    assert len(scores) == 126
    assert min(scores) >= 45
