import math

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

from tests.transforms.images import convert, difference, exif, opened, photo, pixels_after, psnr, saved
from transforms import resampling
from transforms.errors import SetupError
from transforms.formats import jpeg
from transforms.ops.resize import FILTERS
from transforms.recipe import Recipe
from transforms.sample import Drop, Sample

IMAGE = photo(97, 64)
PNG = saved(IMAGE, "PNG")
Y, X = np.mgrid[:400, :400]


def two_colours(where, one=(0, 0, 0), other=(255, 255, 255)):
    return np.where(where[..., None], one, other).astype(np.uint8)


PATTERNS = {
    "noise": np.random.default_rng(0).integers(0, 2, (400, 400, 3), np.uint8) * np.uint8(255),
    "checks": two_colours((X // 8 + Y // 8) % 2),
    "lines": two_colours(X % 7 == 0),
    "slanted": two_colours((X + Y) // 5 % 2),
    "red and green": two_colours((X + 1) // 2 % 2, (255, 0, 0), (0, 255, 0)),
    **{
        f"waves of {period}": np.dstack([127 + 120 * np.sin((X + Y / 9) * math.tau / period)] * 3).astype(
            "u1"
        )
        for period in (2.04, 2.9, 4.13, 8.5)
    },
}


@pytest.fixture(params=["default", "pillow"])
def either_resizer(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(resampling, "simd", None)


EXACT = {
    "center_crop": IMAGE.crop((16, 0, 80, 64)),
    "center_crop(20, 11)": IMAGE.crop((38, 26, 58, 37)),
    "crop(5, 7, 30, 20)": IMAGE.crop((5, 7, 35, 27)),
    "crop(5, 7, 30, 20)|crop(1, 2, 3, 4)": IMAGE.crop((6, 9, 9, 13)),
    "crop_ratio(2, 1)": IMAGE.crop((0, 7, 97, 56)),
    "pad(2)": ImageOps.expand(IMAGE, 2),
    "pad(1, 3, fill=128)": ImageOps.expand(IMAGE, (1, 3), (128, 128, 128)),
    "pad(1, 2, 3, 0, fill=(9, 8, 7))": ImageOps.expand(IMAGE, (1, 2, 3, 0), (9, 8, 7)),
    "pad_square": ImageOps.expand(IMAGE, (0, 16, 0, 17)),
    "grayscale": IMAGE.convert("L").convert("RGB"),
    "swap_rb": Image.merge("RGB", IMAGE.split()[::-1]),
    "min_size(97, 64)": IMAGE,
}
RESAMPLED = {
    "resize(40)": IMAGE.resize((40, 40), Image.LANCZOS),
    "resize(150, 30)": IMAGE.resize((150, 30), Image.LANCZOS),
    "resize_short(32)": IMAGE.resize((49, 32), Image.LANCZOS),
    "resize_long(32)": IMAGE.resize((32, 21), Image.LANCZOS),
    "center_crop|resize(24)": IMAGE.crop((16, 0, 80, 64)).resize((24, 24), Image.LANCZOS),
    "letterbox(32)": ImageOps.expand(IMAGE.resize((32, 21), Image.LANCZOS), (0, 5, 0, 6)),
    "letterbox(60, 32, fill=255)": ImageOps.expand(
        IMAGE.resize((49, 32), Image.LANCZOS), (5, 0, 6, 0), "white"
    ),
    **{f"resize(41, 23, {name})": IMAGE.resize((41, 23), Image.Resampling[name.upper()]) for name in FILTERS},
}


@pytest.mark.parametrize("ops", EXACT)
def test_ops_that_move_pixels_equal_pillow(ops):
    for source in (PNG, Sample.from_pixels("key", np.asarray(IMAGE))):
        assert not difference(pixels_after(source, ops), EXACT[ops]).any()


@pytest.mark.parametrize("ops", RESAMPLED)
def test_ops_that_resample_are_within_two_levels_of_pillow(ops, either_resizer):
    assert difference(pixels_after(PNG, ops), RESAMPLED[ops]).max() <= 2


@pytest.mark.parametrize("ops", [*EXACT, *RESAMPLED])
@pytest.mark.parametrize("channels", [1, 4])
def test_ops_keep_channels_and_foretell_their_size(ops, channels):
    size = IMAGE.size
    for op in Recipe.parse(ops).ops:
        size = op.output_size(size)
    pixels = pixels_after(PNG, ops, channels)
    assert pixels.shape == (size[1], size[0], channels)
    assert channels == 1 or (pixels[..., 3] == 255).all()


def test_hidden_colour_does_not_bleed_into_a_resize(either_resizer):
    pixels = np.full((16, 16, 4), (255, 0, 0, 255), np.uint8)
    pixels[:, 8:] = (0, 255, 0, 0)
    assert pixels_after(Sample.from_pixels("key", pixels), "resize(5)")[..., 1].max() == 0


@pytest.mark.parametrize(
    ("size", "ratio", "box"),
    [
        ((480, 320), "1, 0.75", (26, 0, 453, 320)),
        ((333, 500), "4, 3", (0, 125, 333, 374)),
        ((148, 108), "256, 188", (0, 0, 147, 108)),
    ],
)
def test_crop_ratio_floors_both_edges_and_stays_inside(size, ratio, box):
    assert Recipe.parse(f"crop_ratio({ratio})").ops[0].box(size) == box


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("L", 1), ("L", 3)])
def test_a_resize_shows_the_same_upright_box(orientation, mode, channels, either_resizer):
    data = saved(
        Image.fromarray(PATTERNS["noise"][:, :380]).convert(mode), quality=95, exif=exif(orientation)
    )
    upright = ImageOps.exif_transpose(opened(data)).convert("RGB" if channels == 3 else "L")
    expected = upright.crop((37, 61, 380, 380)).resize((201, 250), Image.LANCZOS)
    assert psnr(pixels_after(data, "crop(37, 61, 343, 319)|resize(201, 250)", channels), expected) > 45


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_sharp_patterns_stay_within_45_db_of_pillow(pattern, format):
    data = saved(Image.fromarray(PATTERNS[pattern]), format)
    for size in [(1, 1), (8, 8), (33, 20), (64, 64), (256, 256), (390, 400), (600, 450)]:
        for filter in ("lanczos", "bicubic"):
            expected = opened(data).resize(size, Image.Resampling[filter.upper()])
            assert psnr(pixels_after(data, f"resize({size[0]}, {size[1]}, filter={filter})"), expected) > 45


def test_sharp_alpha_is_resized_as_pillow_does():
    image = Image.fromarray(np.dstack([PATTERNS["noise"], PATTERNS["checks"][..., 0]]))
    assert (
        psnr(pixels_after(saved(image, "PNG"), "resize(256)", 4), image.resize((256, 256), Image.LANCZOS))
        > 45
    )


def test_stripes_that_a_reduced_decode_cannot_tell_from_a_flat_colour_are_resized_right():
    stripes = saved(Image.fromarray(PATTERNS["red and green"]), quality=90)
    reduced = simplejpeg.decode_jpeg(stripes, min_width=150, min_height=150)
    expected = opened(stripes).resize((8, 8), Image.LANCZOS)
    assert not np.ptp(reduced, axis=(0, 1)).any() and psnr(reduced[:8, :8], expected) < 30
    assert psnr(pixels_after(stripes, "resize(8)"), expected) > 45


def test_cmyk_shrinks_well():
    data = saved(photo(499, 401, "CMYK"), quality=95)
    expected = opened(data).convert("RGB").resize((30, 30), Image.LANCZOS)
    assert psnr(pixels_after(data, "resize(30)"), expected) > 45


def test_min_size_filters_under_one_name_whatever_the_size():
    drops = {convert(saved(photo(*size)), "min_size(50, 40)").drop for size in [(49, 99), (99, 39)]}
    assert drops == {Drop("min_size(50, 40)", rejected=False)}


@pytest.mark.parametrize("ops", ["center_crop(65)", "crop(90, 0, 8, 8)"])
def test_an_image_too_small_for_a_crop_is_a_reject(ops):
    assert convert(PNG, ops + "|resize(8)").drop == Drop(f"97x64 is too small for {ops}", rejected=True)


def test_a_size_that_every_image_would_fail_is_refused_at_once():
    with pytest.raises(ValueError, match=r"resize\(60000\) makes images over the limit"):
        convert(PNG, "resize(60000)")


def test_an_image_too_large_for_the_free_memory_is_a_reject_that_is_tried_again(monkeypatch):
    monkeypatch.setattr(jpeg, "decode", lambda *_: bytearray(1 << 60))
    drop = convert(saved(photo()), "resize(8)").drop
    assert drop.rejected and drop.may_pass and "memory" in drop.reason


def test_a_sliver_neither_vanishes_nor_grows_past_the_pixel_limit():
    sliver = saved(Image.new("L", (30000, 1)), "PNG")
    assert pixels_after(sliver, "resize_long(10)").shape == (1, 10, 3)
    assert "over the limit" in convert(sliver, "pad_square").drop.reason
    assert "over the limit" in convert(sliver, "resize_short(256)").drop.reason


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("format", ["raw", "jpeg", "png"])
def test_the_spare_byte_of_a_resized_jpeg_changes_nothing(orientation, format):
    data = saved(photo(97, 64), quality=95, exif=exif(orientation))
    decoded = Sample.from_pixels("key", pixels_after(data, ""))
    # Only one side of the turned image changes, since the order of the two passes can move a level.
    ops = "center_crop|resize(40)" if orientation == 1 else "center_crop|resize(40, 64)"
    assert convert(data, ops, format=format).data == convert(decoded, ops, format=format).data


def test_the_exact_wide_crop_stretches_the_rows_that_the_stylegan_tools_take():
    image, expected = photo(1024, 768), Image.new("RGB", (512, 512))
    expected.paste(image.crop((0, 192, 1024, 576)).resize((512, 384), Image.LANCZOS), (0, 64))
    assert psnr(pixels_after(saved(image, "PNG"), "lsun_wide(exact=True)"), expected) > 50
    for size in ((511, 600), (1024, 766)):
        drop = convert(saved(photo(*size)), "lsun_wide(exact=True)").drop
        assert (drop.reason, drop.rejected) == ("crop_wide(512, 384)", False)


@pytest.mark.parametrize(
    ("size", "bucket", "box"),
    [
        ((100, 98), (64, 64), (1, 0, 99, 98)),
        ((200, 100), (80, 48), (16, 0, 183, 100)),
        ((90, 160), (48, 80), (0, 5, 90, 155)),
        ((900, 30), (128, 32), (390, 0, 510, 30)),
    ],
)
def test_an_image_gets_the_nearest_bucket_without_distortion(size, bucket, box):
    image = photo(*size)
    expected = image.crop(box).resize(bucket, Image.LANCZOS)
    assert psnr(pixels_after(saved(image, "PNG"), "resize_bucket(64, step=16)"), expected) > 48


@pytest.mark.parametrize("preset", ["light", "heavier"])
def test_presets_for_digits_lack_only_the_flip(preset):
    others = [op for op in Recipe.parse(preset).ops if op.name != "flip"]
    assert list(Recipe.parse(f"{preset}(flip=False)").ops) == others


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 3, 4, 5)])
def test_numbers_pass_unchanged_and_are_refused_as_pixels(shape):
    numbers = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    sample = Sample.from_numbers("a", numbers)
    result = convert(sample, format="float32")
    assert result.data == numbers.tobytes() and result.height * result.width * result.channels == numbers.size
    for ops, format in (("", "auto"), ("resize(4)", "float32")):
        with pytest.raises(SetupError, match="holds numbers"):
            convert(sample, ops, format=format)
