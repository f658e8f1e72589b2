"""HEIC, colour profiles, levels of more than 8 bits, and the pages and bands of TIFF."""

import io
import itertools
import pickle
import struct
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from tests.transforms.images import chunk, convert, difference, exif, opened, photo, pixels_after, psnr, saved
from transforms.decoding import Decoding, FilePicture, decode, upright_size
from transforms.encoding import Encoding
from transforms.errors import BadImage
from transforms.formats import pillow
from transforms.recipe import Recipe
from transforms.sample import Sample
from transforms.steps import image_steps, run_steps

SRGB = Decoding(srgb=True)
RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


def heic(image, **settings):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, quality=95, chroma=444, **settings)
    return file.getvalue()


def stored(data, decoding):
    return run_steps(image_steps(Recipe(), decoding, Encoding()), Sample("a", data))[0]


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_heic_is_turned_upright_once_and_stored_as_jpeg(orientation):
    expected = ImageOps.exif_transpose(opened(saved(photo(), "PNG", exif=exif(orientation))))
    data = heic(photo(), exif=exif(orientation))
    assert upright_size(data) == expected.size
    assert psnr(decode(data), expected) > 40
    assert convert(data).format == "jpeg"
    assert convert(data[: len(data) // 2]).drop.rejected


def test_heic_without_its_library_names_the_extra(monkeypatch):
    data = heic(photo())
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    pillow._reader.cache_clear()
    assert "beam-pipelines[heic]" in convert(data).drop.reason


def from_display_p3(pixels):
    """By the published matrix between the linear spaces, which share one curve."""
    levels = np.asarray(pixels) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    matrix = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
    return encoded_as_srgb((linear @ matrix.T).clip(0, 1))


def encoded_as_srgb(linear):
    return np.rint(255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIC"])
def test_srgb_applies_a_profile(format, corpus):
    icc = (corpus / "icc" / "DisplayP3-v4.icc").read_bytes()
    image = photo(384, 256)
    data = heic(image, icc_profile=icc) if format == "HEIC" else saved(image, format, icc_profile=icc)
    expected = from_display_p3(decode(data))
    assert psnr(decode(data, SRGB), expected) > 48 > 35 > psnr(decode(data), expected)
    assert opened(convert(data, "resize(20)").data).info["icc_profile"] == icc
    result = stored(data, SRGB).data
    assert "icc_profile" not in opened(result).info and psnr(decode(result), expected) > 35
    small = FilePicture(data, SRGB).resized((60, 40)).pixels()
    assert psnr(small, Image.fromarray(expected.astype(np.uint8)).resize((60, 40), Image.LANCZOS)) > 40


def test_srgb_leaves_alpha_and_reads_palettes(corpus):
    icc = (corpus / "icc" / "DisplayP3-v4.icc").read_bytes()
    for image in (photo(mode="RGBA"), photo().quantize()):
        result = decode(saved(image, "PNG", icc_profile=icc), Decoding(4, srgb=True))
        plain = np.asarray(image.convert("RGBA"))
        assert psnr(result[..., :3], from_display_p3(plain[..., :3])) > 48
        assert np.array_equal(result[..., 3], plain[..., 3])


def linear_grey_profile():
    curve = b"curv" + struct.pack(">4xIH2x", 1, 256)  # A gamma of 1.
    white = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(
        ">I4x4s4s4s4s12x4s28x12s48x", 160, b"\2\x10", b"mntr", b"GRAY", b"XYZ ", b"acsp", white
    )
    return header + struct.pack(">I4sII", 1, b"kTRC", 144, 14) + curve


def test_srgb_applies_a_grey_profile():
    icc, levels = linear_grey_profile(), np.arange(256, dtype=np.uint8)[None]
    result = decode(saved(Image.fromarray(levels), "PNG", icc_profile=icc), Decoding(1, srgb=True))
    assert difference(result, encoded_as_srgb(levels / 255)).max() <= 1


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
@pytest.mark.parametrize("padding", [0, 150_000])
def test_a_profile_stays_through_ops_and_any_encoding(format, padding, corpus, tf):
    icc = (corpus / "icc" / "DisplayP3-v4.icc").read_bytes() + bytes(padding)
    data = saved(photo(), icc_profile=icc, exif=exif(6))
    for ops in ("", "resize(40)|flip(p=1)|pad(2)|blur(1)"):
        sample = convert(data, ops, format=format)
        assert opened(sample.data).info["icc_profile"] == icc
        assert tf.io.decode_image(sample.data).numpy().shape[-1] == sample.channels == 3
        assert psnr(np.asarray(opened(sample.data)), pixels_after(saved(photo(), exif=exif(6)), ops)) > 28


def test_a_profile_is_only_stored_with_the_kind_of_pixels_that_it_describes():
    data = saved(photo(mode="L"), icc_profile=linear_grey_profile())
    assert opened(convert(data, "resize(9)", 1).data).info["icc_profile"] == linear_grey_profile()
    assert "icc_profile" not in opened(convert(data, "resize(9)", 3).data).info


def test_a_picture_with_a_profile_can_be_pickled():
    picture = FilePicture(saved(photo(mode="L"), icc_profile=linear_grey_profile()), SRGB)
    assert np.array_equal(picture.pixels(), pickle.loads(pickle.dumps(picture)).pixels())


def grey_inks_profile():
    """CMYK in which every ink prints black: lightness falls by a quarter for each, and there is no hue."""
    corners = [(255 - 255 * sum(inks) // 4, 128, 128) for inks in itertools.product((0, 1), repeat=4)]
    unit, ramp = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() * 65536)), bytes(range(256))
    table = (
        b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + unit + ramp * 4 + np.uint8(corners).tobytes() + ramp * 3
    )
    white = struct.pack(">3i", 63190, 65536, 54061)
    fields = (144 + len(table), b"\2\x10", b"prtr", b"CMYK", b"Lab ", b"acsp", white)
    header = struct.pack(">I4x4s4s4s4s12x4s28x12s48x", *fields)
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize("ops", ["", "resize(8)"])
def test_cmyk_is_converted_through_its_profile(format, ops):
    data = saved(Image.new("CMYK", (16, 16), (255, 255, 0, 0)), format, icc_profile=grey_inks_profile())
    result = opened(convert(data, ops).data)
    # A lightness of 50 is the level 119 in sRGB. Without the profile, these inks are blue.
    assert np.abs(np.asarray(result, int) - 119).max() <= 3 and "icc_profile" not in result.info


def test_a_file_with_nothing_to_apply_keeps_its_bytes(corpus):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    p3 = (corpus / "icc" / "DisplayP3-v4.icc").read_bytes()
    for image, icc in ((photo(), None), (photo(), srgb), (photo(), p3[:200]), (photo(mode="L"), p3)):
        data = saved(image, icc_profile=icc)
        assert stored(data, SRGB).data is data
        assert "icc_profile" not in opened(convert(data, "resize(20)").data).info


def by_opencv(levels, ending, *settings):
    order = [2, 1, 0, 3][: levels.shape[2]] if levels.ndim == 3 else slice(None)
    return cv2.imencode(ending, levels[..., order], settings)[1].tobytes()


def grey_and_alpha(levels):
    rows = b"".join(b"\0" + row.tobytes() for row in np.dstack([levels, levels * 0 + 65_535]).astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBB3x", 64, 64, 16, 4))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


COLOUR = np.dstack([RAMP, RAMP.T, 1 - RAMP])
TWELVE = np.rint(COLOUR * 4095).astype("u2")
DEEP = {
    "12-bit PNG": (by_opencv(TWELVE[..., 0], ".png"), 0, 4095, RAMP),
    "12-bit PGM": (b"P5 64 64 4095\n" + TWELVE[..., 0].astype(">u2").tobytes(), 0, 4095, RAMP),
    "10-bit TIFF": (by_opencv(np.rint(RAMP * 1023).astype("u2"), ".tif"), 0, 1023, RAMP),
    "signed TIFF": (by_opencv(np.rint(RAMP * 4000 - 1000).astype("i2"), ".tif"), -1000, 3000, RAMP),
    "32-bit TIFF": (saved(Image.fromarray(np.rint(RAMP * 255).astype("i4")), "TIFF"), 0, 255, RAMP),
    "float TIFF": (saved(Image.fromarray((500 + RAMP * 3000).astype("f4")), "TIFF"), 500, 3500, RAMP),
    "grey and alpha": (grey_and_alpha(TWELVE[..., 0]), 0, 4095, RAMP),
    "RGB PNG": (by_opencv(TWELVE, ".png"), 0, 4095, COLOUR),
    "RGBA PNG": (by_opencv(np.dstack([TWELVE, np.full((64, 64), 65_535, "u2")]), ".png"), 0, 4095, COLOUR),
    "packed RGB TIFF": (by_opencv(TWELVE, ".tif"), 0, 4095, COLOUR),
    "plain RGB TIFF": (by_opencv(TWELVE, ".tif", cv2.IMWRITE_TIFF_COMPRESSION, 1), 0, 4095, COLOUR),
}


@pytest.mark.parametrize("name", DEEP)
def test_pixel_range_recovers_a_picture_that_is_otherwise_a_reject(name):
    data, black, white, expected = DEEP[name]
    decoding = Decoding(pixel_range=(black, white))
    expected = np.broadcast_to(np.atleast_3d(expected * 255), (64, 64, 3))
    assert difference(decode(data, decoding), expected).max() < 0.7
    if "PGM" in name:  # It states its own white.
        assert difference(decode(data), expected).max() < 0.7
    else:
        assert f"levels from {black} to {white} would be" in convert(data).drop.reason


@pytest.mark.parametrize(
    ("levels", "result"),
    [
        (RAMP * 16_383, "nearly black"),
        (np.where(RAMP > 0.9, 65_535, RAMP * 4095), "nearly black"),
        (np.where(RAMP == 1, 50_000, RAMP * 4095), "nearly black"),
        (60_000 + RAMP * 5000, "nearly white"),
        (29_000 + RAMP * 1000, "nearly flat"),
    ],
)
def test_16_bits_that_would_be_lost_are_a_reject(levels, result):
    assert result in convert(by_opencv(levels.astype("u2"), ".png")).drop.reason


def test_ordinary_files_and_white_pages_are_not_lost_and_8_bits_ignore_the_range():
    dark = saved(Image.fromarray((RAMP * 9).astype("u1")), "PNG")
    page = np.where(RAMP < 0.03, 0, 65_535).astype("u2")
    assert np.array_equal(decode(by_opencv(page, ".png"))[..., 0], page >> 8)
    assert decode(dark).max() == decode(dark, Decoding(pixel_range=(0, 9))).max() == 9


def tiff(*pages, **settings):
    with tifffile.TiffWriter(file := io.BytesIO(), **settings) as writer:
        for pixels, tags in pages:
            writer.write(np.asarray(pixels), metadata=None, **tags)
    return file.getvalue()


MAIN, FOUR = (photo(), {}), np.dstack([photo(), photo(mode="L", seed=1)])
TIFFS = {
    "two pages": (tiff(MAIN, (photo(seed=1), {})), "pages"),
    "big": (tiff(MAIN, (photo(seed=1), {}), bigtiff=True), "pages"),
    "a page after a thumbnail": (tiff(MAIN, (photo(24, 16), {"subfiletype": 1}), MAIN), "pages"),
    "a small page of another shape": (tiff(MAIN, (photo(16, 24), {})), "pages"),
    "a stack of ImageJ": (tiff((photo(), {"description": "ImageJ=1.5\nimages=12\n"})), "pages"),
    "infrared": (tiff((FOUR, {"photometric": "rgb", "extrasamples": ["unspecified"]})), "bands"),
    "a marked thumbnail": (tiff(MAIN, (photo(32, 32), {"subfiletype": 1})), ""),
    "a pyramid": (tiff(MAIN, (photo(48, 32), {}), (photo(24, 16), {})), ""),
    "alpha": (tiff((photo().convert("RGBA"), {"photometric": "rgb", "extrasamples": ["unassalpha"]})), ""),
}


@pytest.mark.parametrize("name", TIFFS)
def test_further_pages_and_bands_of_a_tiff_are_only_dropped_when_asked(name):
    data, further = TIFFS[name]
    assert not difference(decode(data, Decoding(main_image=bool(further))), photo()).any()
    if further:
        with pytest.raises(BadImage, match=f"further {further}.*--main_image"):
            decode(data)
