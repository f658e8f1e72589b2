import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.transforms.images import convert, difference, exif, opened, photo, pixels_after, psnr, saved
from transforms import resampling
from transforms.formats import jpeg
from transforms.ops.resize import FILTERS
from transforms.recipe import Recipe
from transforms.sample import Drop, Sample

IMAGE = photo(97, 64)
PNG = saved(IMAGE, "PNG")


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
@pytest.mark.parametrize(("side", "reduction"), [(200, 1), (100, 2), (48, 4), (20, 8)])
def test_a_reduced_decode_shows_the_same_upright_box(
    orientation, side, reduction, either_resizer, monkeypatch
):
    data = saved(photo(75, 67).resize((603, 541), Image.BICUBIC), quality=95, exif=exif(orientation))
    reductions, decode = [], jpeg.decode
    monkeypatch.setattr(
        jpeg, "decode", lambda *arguments: reductions.append(arguments[2]) or decode(*arguments)
    )
    expected = (
        ImageOps.exif_transpose(opened(data)).crop((37, 61, 498, 482)).resize((side + 1, side), Image.LANCZOS)
    )
    assert psnr(pixels_after(data, f"crop(37, 61, 461, 421)|resize({side + 1}, {side})"), expected) > 45
    assert reductions == [reduction]


def test_cmyk_is_decoded_at_reduced_scale_too():
    data = saved(photo(40, 30, "CMYK").resize((401, 303), Image.BICUBIC), quality=95)
    assert (
        psnr(pixels_after(data, "resize(30)"), opened(data).convert("RGB").resize((30, 30), Image.LANCZOS))
        > 40
    )


def test_min_size_filters_under_one_name_whatever_the_size():
    drops = {convert(saved(photo(*size)), "min_size(50, 40)").drop for size in [(49, 99), (99, 39)]}
    assert drops == {Drop("min_size(50, 40)", rejected=False)}


@pytest.mark.parametrize("ops", ["center_crop(65)", "crop(90, 0, 8, 8)"])
def test_an_image_too_small_for_a_crop_is_a_reject(ops):
    assert convert(PNG, ops + "|resize(8)").drop == Drop(f"97x64 is too small for {ops}", rejected=True)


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
