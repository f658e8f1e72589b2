"""The ranges of what random ops draw, read back from the pixels, and the rules that hold for all of them."""

import hashlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from tests.transforms.images import augmented, convert, difference, photo, saved, views_of
from transforms.dice import Dice
from transforms.ops import OPS
from transforms.ops.base import RandomOp
from transforms.ops.random_crop import CAMERA_RATIOS, random_box
from transforms.presets import PRESETS
from transforms.recipe import Recipe
from transforms.sample import Sample

PHOTO = photo()
WHITE = np.full((112, 112, 1), 255, np.uint8)
# Red is the column, and green the row.
GRID = np.dstack([*np.meshgrid(np.arange(120), np.arange(100)), np.zeros((100, 120))]).astype(np.uint8)
CROPS = ["random_crop(1)", "random_resized_crop(20, 10)"]
TONES = [
    "brightness(0.5)",
    "add_light(60)",
    "contrast(0.5)",
    "contrast(0.5, per_channel=True)",
    "saturation(0.9)",
    "saturation(0.9, hsv=True)",
    "hue(0.3)",
    "color_jitter(0.4, 0.4, 0.4, 0.1)",
    "blur((0.5, 3))",
    "noise(9)",
    "jpeg((5, 60))",
]
OTHERS = [
    "flip",
    "affine(rotate=30)",
    "affine(zoom=0.3, fill=edge)",
    "down_up((0.2, 0.8))",
    "cutout(0.4)",
    "erase",
    "face_mask",
    "blackout_crop",
    "rand_augment('rand-m9-n9-mstd3')",
    "rand_augment('rand-m30-n9-mmax30-inc1', keras_insightface)",
]


def dice(count):
    return [Dice(0, str(key), 0, "op") for key in range(count)]


def box_of(mask):
    rows, columns = np.nonzero(mask.any(axis=2))
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def assert_spans(values, low, high, slack=0.0):
    """The values stay in the range, give or take `slack`, and come within a tenth of it of both ends."""
    near = (high - low) / 10
    assert low - slack <= min(values) <= low + near
    assert high - near <= max(values) <= high + slack


def test_these_tests_cover_every_random_op():
    covered = {op.name for op in Recipe.parse("|".join(CROPS + TONES + OTHERS)).ops}
    assert covered == {name for name, op in OPS.items() if issubclass(op, RandomOp)}


@pytest.mark.parametrize("ops", CROPS + TONES + OTHERS)
def test_views_differ_but_repeat_and_have_the_size_of_a_validation_image(ops):
    views = views_of(PHOTO, ops, 8)
    assert len({view.tobytes() for view in views}) > 1
    assert np.array_equal(views, views_of(PHOTO, ops, 8))
    assert views[0].shape == augmented(PHOTO, ops, training=False).shape
    assert Recipe.parse(str(Recipe.parse(ops))) == Recipe.parse(ops)


@pytest.mark.parametrize("ops", CROPS + TONES + OTHERS)
def test_any_channels_and_the_thinnest_images_work(ops):
    for shape in [(1, 1, 3), (1, 40, 1), (40, 1, 4), (17, 23, 1), (17, 23, 4)]:
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        expected = augmented(pixels, ops, training=False).shape
        assert {view.shape for view in views_of(pixels, ops, 6)} == {(*expected[:2], shape[2])}


@pytest.mark.parametrize("ops", TONES)
def test_alpha_is_left_alone_and_does_not_change_the_colours(ops):
    pixels = np.asarray(photo(mode="RGBA"))
    assert np.array_equal(
        augmented(pixels, ops), np.dstack([augmented(pixels[..., :3], ops), pixels[..., 3]])
    )


def test_outside_training_random_ops_drop_out_and_bytes_are_kept():
    data, ops = saved(PHOTO), "|".join([*TONES, *OTHERS, "grayscale(p=0.99)"])
    assert convert(Sample("key", data, training=False), ops).data == data


@pytest.mark.parametrize(("more", "training"), [("", False), (", p=0", True)])
def test_a_random_crop_that_may_not_draw_takes_the_middle(more, training):
    assert np.array_equal(
        augmented(GRID, f"random_crop(21, 10{more})", training=training), GRID[45:55, 49:70]
    )
    resized = augmented(GRID, f"random_resized_crop(30, 10, filter=nearest{more})", training=training)
    assert np.array_equal(resized, Image.fromarray(GRID[30:70]).resize((30, 10), Image.NEAREST))


def test_draws_depend_on_seed_key_view_and_op_alone():
    plain = augmented(PHOTO, "noise(20)")
    for other in ({"seed": 1}, {"key": "other"}, {"key": "\udcff"}, {"view": 1}):
        assert not np.array_equal(augmented(PHOTO, "noise(20)", **other), plain)
    assert np.array_equal(augmented(PHOTO, "min_size(1)|flip(p=0)|noise(20)", label=3, positions=(7,)), plain)
    assert np.array_equal(views_of(PHOTO, "noise(20)", 5)[:2], views_of(PHOTO, "noise(20)", 2))


def test_ops_toss_their_own_coins_even_when_they_are_the_same():
    corners = Counter(tuple(view[0, 0, :2]) for view in views_of(GRID, "flip|flip(vertical)", 400))
    assert len(corners) == 4 and min(corners.values()) > 75


def test_draws_are_the_hash_of_their_name():
    digest = hashlib.blake2b(b"0 7 2 flip 0 a/b.jpg").digest()
    assert Dice(7, "a/b.jpg", 2, "flip 0").word() == int.from_bytes(digest[-8:], "little")


@pytest.mark.parametrize(("ops", "share"), [("flip", 0.5), ("swap_rb(p=0.2)", 0.2), ("erase(p=0.9)", 0.9)])
def test_an_op_is_applied_as_often_as_its_probability_says(ops, share):
    applied = [not np.array_equal(view, GRID) for view in views_of(GRID, ops, 1000)]
    assert np.mean(applied) == pytest.approx(share, abs=0.045)


# A normal distribution that is cut off at two standard deviations keeps 0.8796 of its own.
@pytest.mark.parametrize(("name", "spread"), [("uniform", 4 / 12**0.5), ("normal", 0.8796), ("extremes", 2)])
def test_each_distribution_has_its_spread(name, spread):
    values = [each.between((1, 5), name) for each in dice(5000)]
    assert_spans(values, 1, 5)
    assert (np.mean(values), np.std(values)) == (pytest.approx(3, abs=0.08), pytest.approx(spread, rel=0.03))


def test_every_order_comes_up():
    orders = Counter("".join(each.shuffled("abc")) for each in dice(1200))
    assert len(orders) == 6 and min(orders.values()) > 160


@pytest.mark.parametrize(
    ("ops", "colour", "measure", "low", "high"),
    [
        ("brightness(0.5)", [100], np.mean, 50, 150),
        ("color_jitter(0.5)", [100], np.mean, 50, 150),
        ("add_light(30)", [100], np.mean, 70, 130),
        ("add_light((0, 30), distribution=extremes)", [100], np.mean, 100, 130),
        ("contrast(0.5)", [80, 120], np.ptp, 20, 60),
        ("saturation(0.5)", [(140, 100, 100)], np.ptp, 20, 60),
        ("hue(0.1)", [(200, 0, 0)], lambda view: view[..., 1].mean() - view[..., 2].mean(), -120, 120),
        ("noise((5, 20))", [128], np.std, 5, 20),
    ],
)
def test_an_amount_spans_its_range(ops, colour, measure, low, high):
    pixels = np.tile(np.array(colour, np.uint8).reshape(1, len(colour), -1), (48, 48, 1))
    assert_spans([measure(view) for view in views_of(pixels, ops, 100)], low, high, slack=1)


@pytest.mark.parametrize(
    ("ranged", "fixed"),
    [
        ("jpeg((10, 12))", ["jpeg(10)", "jpeg(11)", "jpeg(12)"]),
        ("blur((1, 3), distribution=extremes)", ["blur(1)", "blur(3)"]),
        ("down_up((0.25, 0.5), filter=box)", [f"down_up({n / 8}, filter=box)" for n in (2, 3)]),
    ],
)
def test_a_range_gives_each_amount_in_it_and_no_other(ranged, fixed):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    expected = {augmented(pixels, ops).tobytes() for ops in fixed}
    assert {view.tobytes() for view in views_of(pixels, ranged, 40)} == expected


def test_a_random_crop_reaches_every_offset():
    offsets = {tuple(view[0, 0, :2]) for view in views_of(GRID, "random_crop(117, 98)", 200)}
    assert offsets == {(x, y) for x in range(4) for y in range(3)}
    assert "96x64 is too small for random_crop(65)" in convert(saved(PHOTO), "random_crop(65)").drop.reason


@pytest.mark.parametrize(
    ("ops", "pixels", "kept"),
    [
        ("random_resized_crop(120, filter=nearest, {})", GRID, None),
        ("erase({})", WHITE, 0),
        ("blackout_crop({})", WHITE, 255),
    ],
)
def test_a_box_spans_its_areas_and_shapes(ops, pixels, kept):
    views = views_of(pixels, ops.format("area=(0.2, 0.5), ratio=(0.8, 1.6)"), 200)
    if kept is None:
        sizes = np.array([view[-1, -1, :2] - view[0, 0, :2] + 1 for view in views], float)
    else:
        boxes = np.array([box_of(view == kept) for view in views])
        sizes = boxes[:, 2:] - boxes[:, :2]
    assert_spans(sizes.prod(axis=1) / pixels[..., 0].size, 0.2, 0.5, slack=0.01)
    assert_spans(sizes[:, 0] / sizes[:, 1], 0.8, 1.6, slack=0.03)


def test_a_blackout_crop_leaves_pixels_where_they_were():
    for view in views_of(GRID, "blackout_crop(0.3, fill=255)", 5):
        left, top, right, bottom = box_of(view != 255)
        assert np.array_equal(view[top:bottom, left:right], GRID[top:bottom, left:right])


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [(200, 150), (90, 300)])
def test_boxes_are_distributed_as_those_of_torchvision(size):
    import torch
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    image = Image.new("L", size)
    drawn = [RandomResizedCrop.get_params(image, (0.08, 1), CAMERA_RATIOS) for _ in range(3000)]
    theirs = [(x, y, x + width, y + height) for y, x, height, width in drawn]
    ours = [box for each in dice(3000) if (box := random_box(size, (0.08, 1), CAMERA_RATIOS, each))]
    quartiles = [np.percentile(boxes, [25, 50, 75], axis=0) / (size * 2) for boxes in (ours, theirs)]
    assert np.abs(quartiles[0] - quartiles[1]).max() < 0.04


def test_affine_spans_its_ranges():
    def slopes(ops):
        """For each view: where its middle comes from, and the source's step for a step across and down."""
        views = np.array(views_of(GRID, f"affine({ops})", 100), float)[..., :2]
        return (
            views[:, 50, 60],
            (views[:, 50, 90] - views[:, 50, 30]) / 60,
            (views[:, 80, 60] - views[:, 20, 60]) / 60,
        )

    middle, _, _ = slopes("shift=0.2")
    assert_spans(middle[:, 0], 36, 84, slack=1)
    assert_spans(middle[:, 1], 30, 70, slack=1)
    _, across, _ = slopes("rotate=30")
    assert_spans(np.degrees(np.arctan2(across[:, 1], across[:, 0])), -30, 30, slack=1.5)
    _, _, down = slopes("shear=20")
    assert_spans(np.degrees(np.arctan2(down[:, 0], down[:, 1])), -20, 20, slack=1.5)
    _, across, down = slopes("zoom=0.3")
    assert_spans(1 / across[:, 0], 0.7, 1.3, slack=0.04)
    assert np.abs(across[:, 0] - down[:, 1]).max() < 0.04
    _, across, down = slopes("zoom=0.3, stretch=True")
    assert np.abs(across[:, 0] - down[:, 1]).max() > 0.3


def test_a_cutout_has_its_size_unless_it_overhangs():
    boxes = np.array([box_of(view == 128) for view in views_of(WHITE, "cutout(0.25)", 200)])
    assert_spans(boxes[:, 2] - boxes[:, 0], 14, 28)
    assert_spans(boxes[:, 1], 0, 97)


def test_the_face_mask_starts_from_row_61_to_77_of_112():
    boxes = {box_of(view == 128) for view in views_of(WHITE, "face_mask", 300)}
    assert boxes == {(0, top, 112, 112) for top in range(61, 78)}


def changes(text):
    (op,) = Recipe.parse(f"rand_augment({text})").ops
    return [change for each in dice(1000) for change in op.changes(each)]


def test_rand_augment_follows_its_config():
    drawn = changes("'rand-m2-mstd0.5-inc1', face")
    strengths, names = [change.strength for change in drawn], {change.name for change in drawn}
    assert len(drawn) == pytest.approx(1000, abs=70)
    assert (np.mean(strengths), np.std(strengths)) == pytest.approx((0.2, 0.05), abs=0.005)
    assert len(names) == 13 and "invert" in names and "solarize" not in names
    assert {(change.increasing, change.sign) for change in drawn} == {(True, -1), (True, 1)}
    assert {(change.strength, change.increasing) for change in changes("'rand-m20-inc0'")} == {(1, False)}
    assert [change.strength for change in changes("'rand-m20-mmax15-n3-p1'")] == [1.5] * 3000
    assert_spans([change.strength for change in changes("'rand-m6-mstd101'")], 0, 0.6)


@pytest.mark.parametrize(
    "preset",
    [*PRESETS, "light(128)", "heavier(128)", *(f"keras_insightface({n}, mask=0.5)" for n in (0, 3, 100))],
)
def test_a_preset_gives_one_size_and_is_stored_as_plain_ops(preset):
    data = saved(photo(520, 390))
    shapes = {view.shape for view in views_of(data, preset, 3)}
    assert shapes == {augmented(data, preset, training=False).shape}
    spelled = str(Recipe.parse(preset))
    assert preset.partition("(")[0] + "(" not in spelled and Recipe.parse(spelled) == Recipe.parse(preset)


def test_the_crop_presets_keep_the_pixels_that_their_originals_keep():
    face = np.asarray(photo(178, 218))
    assert np.array_equal(augmented(face, "celeba"), face[57:185, 25:153])
    wide, expected = photo(128, 128), np.zeros((64, 64, 3), np.uint8)
    expected[8:56] = wide.crop((0, 16, 128, 112)).resize((64, 48), Image.LANCZOS)
    assert difference(augmented(wide, "lsun_wide(64, 48)"), expected).max() <= 2
    assert not convert(saved(wide), "lsun_wide").drop.rejected


def test_level_3_of_keras_insightface_crops_100_of_112_pixels_and_leaves_validation_whole():
    crop = Recipe.parse("keras_insightface(3)").ops[-1]
    boxes = np.array([random_box((112, 112), crop.area, crop.ratio, each) for each in dice(20)])
    assert (boxes[:, 2:] - boxes[:, :2] == 100).all()
    face = photo(112, 112)
    assert np.array_equal(augmented(face, "keras_insightface(3)", training=False), face)
