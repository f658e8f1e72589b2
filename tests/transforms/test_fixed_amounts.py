"""Random ops, held to one amount, against the libraries that they follow."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from tests.transforms.images import augmented, difference, opened, photo, saved, views_of
from transforms.kernels.rand_augment import Change, changed
from transforms.ops.rand_augment import FAMILIES
from transforms.picture import Picture

PHOTO = photo()
# Every kind of colour, greys and ties between channels included.
COLOURS = np.array(list(itertools.product([0, 1, 40, 127, 128, 200, 254, 255], repeat=3)), np.uint8)
COLOURS = COLOURS.reshape(16, 32, 3)


def down_and_up(image, filter):
    return image.resize((48, 32), filter).resize(image.size, filter)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("ops", "reference", "tolerance"),
    [
        ("flip(p=1)", ImageOps.mirror, 0),
        ("flip(vertical, p=1)", ImageOps.flip, 0),
        ("brightness((1.3, 1.3))", lambda image: ImageEnhance.Brightness(image).enhance(1.3), 0),
        ("color_jitter(contrast=(0.4, 0.4))", lambda image: ImageEnhance.Contrast(image).enhance(0.4), 0),
        ("color_jitter(saturation=(2, 2))", lambda image: ImageEnhance.Color(image).enhance(2), 0),
        ("blur(1.5)", lambda image: image.filter(ImageFilter.GaussianBlur(1.5)), 0),
        ("jpeg(15)", lambda image: opened(saved(image, quality=15)), 2),
        ("down_up(0.5, filter=nearest)", lambda image: down_and_up(image, Image.NEAREST), 0),
        ("down_up(0.5, filter=bicubic)", lambda image: down_and_up(image, Image.BICUBIC), 3),
        ("affine(rotate=(20, 20))", lambda image: image.rotate(20, Image.BILINEAR), 1),
        ("random_resized_crop(48, 32, area=1, ratio=1.5)", lambda i: i.resize((48, 32), Image.BILINEAR), 2),
    ],
)
def test_an_op_gives_what_pillow_gives(ops, reference, tolerance, mode):
    image = photo(mode=mode)
    assert difference(augmented(image, ops), reference(image)).max() <= tolerance


@pytest.mark.parametrize(
    ("ops", "function", "amount"),
    [
        ("add_light((-25.5, -25.5))", "adjust_brightness", -0.1),
        ("contrast((1.4, 1.4), per_channel=True)", "adjust_contrast", 1.4),
        ("saturation((0.3, 0.3), hsv=True)", "adjust_saturation", 0.3),
        ("saturation((1.7, 1.7), hsv=True)", "adjust_saturation", 1.7),
        *((f"hue(({turns}, {turns}))", "adjust_hue", turns) for turns in (-0.5, -0.1, 0.0, 0.03, 0.4)),
    ],
)
def test_an_op_gives_what_tensorflow_gives(tf, ops, function, amount):
    for pixels in (np.asarray(PHOTO), COLOURS):
        expected = getattr(tf.image, function)(pixels.astype(np.float32) / 255, amount).numpy().clip(0, 1)
        assert difference(augmented(pixels, ops), expected * 255).max() <= 1


def test_an_edge_fill_continues_the_edge():
    expected = np.pad(PHOTO, ((16, 0), (24, 0), (0, 0)), "edge")[:64, :96]
    assert difference(augmented(PHOTO, "affine(shift=(0.25, 0.25), fill=edge)"), expected).max() == 0
    white = np.full((9, 30, 3), 255, np.uint8)
    wild = "affine(shift=1, rotate=180, shear=45, zoom=(0.25, 4), stretch=True, fill=edge)"
    assert np.min(views_of(white, wild, 100)) >= 254


@pytest.mark.frameworks
@pytest.mark.parametrize("factor", [0.3, 1.6])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_a_colour_op_gives_what_torchvision_gives(name, factor):
    from torchvision.transforms import functional

    expected = getattr(functional, f"adjust_{name}")(PHOTO, factor)
    assert difference(augmented(PHOTO, f"{name}(({factor}, {factor}))"), expected).max() == 0


@pytest.mark.frameworks
def test_affine_gives_what_torchvision_gives():
    from torchvision.transforms import InterpolationMode, functional

    ops = "affine(shift=(0.125, 0.125), rotate=(20, 20), shear=(10, 10), zoom=(0.8, 0.8), fill=(9, 8, 7))"
    # Its angles run clockwise.
    expected = functional.affine(PHOTO, -20, [12, 8], 0.8, [10, 0], InterpolationMode.BILINEAR, (9, 8, 7))
    assert difference(augmented(PHOTO, ops), expected).max() <= 1


def timm_op(name, increasing):
    name = name.title().replace("_", "") + "Rel" * name.startswith("translate")
    grows = name in ("Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness")
    return name + "Increasing" * (increasing and grows)


@pytest.mark.frameworks
@pytest.mark.parametrize("increasing", [False, True])
def test_each_change_of_rand_augment_gives_what_timm_gives(increasing, monkeypatch):
    from timm.data import auto_augment

    theirs = auto_augment._RAND_INCREASING_TRANSFORMS if increasing else auto_augment._RAND_TRANSFORMS
    assert {timm_op(name, increasing) for name in FAMILIES["timm"]} == set(theirs)
    for name, magnitude, sign in itertools.product(FAMILIES["timm"], (3, 5.5, 9), (-1, 1)):
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        settings = {"interpolation": Image.BICUBIC}
        expected = auto_augment.AugmentOp(timm_op(name, increasing), 1, magnitude, settings)(PHOTO)
        change = Change(name, magnitude / 10, increasing, sign, "bicubic")
        assert difference(changed(Picture(np.asarray(PHOTO)), [change]).pixels(), expected).max() == 0, change


def test_posterize_never_leaves_a_black_image():
    result = changed(Picture(np.asarray(PHOTO)), [Change("posterize", 1, increasing=True)])
    assert set(np.unique(result.pixels())) == {0, 128}


def test_the_cutout_of_rand_augment_is_40_pixels_a_side_at_magnitude_5():
    expected = np.zeros((112, 112, 3), np.uint8)
    expected[36:76, 0:34] = 128
    result = changed(Picture(expected * 0), [Change("cutout", 0.5, at=(0.125, 0.5))])
    assert difference(result.pixels(), expected).max() == 0
