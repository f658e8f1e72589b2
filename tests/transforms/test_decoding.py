import random
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.transforms.images import (
    chunk,
    convert,
    difference,
    exif,
    on_white,
    opened,
    photo,
    psnr,
    saved,
    with_chunk,
    with_segment,
)
from transforms.decoding import Decoding, decode, upright_size
from transforms.errors import BadImage, SetupError
from transforms.headers import sniff

JPEG, PNG = saved(photo()), saved(photo(), "PNG")
PROGRESSIVE = saved(photo(), progressive=True)
FILES = {
    "jpeg": JPEG,
    "png": PNG,
    "gif": saved(photo(), "GIF"),
    "bmp": saved(photo(), "BMP"),
    "webp": saved(photo(), "WEBP"),
    "tiff": saved(photo(), "TIFF", compression="tiff_lzw"),
    "pnm": saved(photo(), "PPM"),
    "jpeg2000": saved(photo(), "JPEG2000"),
    "avif": saved(photo(), "AVIF"),
    "qoi": saved(photo(), "QOI"),
}
SCAN = JPEG.index(b"\xff\xda")


@pytest.mark.parametrize("format", FILES)
def test_formats_are_told_by_content_and_match_pillow(format):
    assert sniff(FILES[format]) == format
    assert upright_size(FILES[format]) == (96, 64)
    assert difference(decode(FILES[format]), opened(FILES[format]).convert("RGB")).max() <= 1


@pytest.mark.parametrize(
    "data", [b"", b"BMW owners club, minutes", b"P1 is a bug", b"%!PS-Adobe-3.0 EPSF-3.0"]
)
def test_other_content_is_no_image(data):
    assert sniff(data) is None
    with pytest.raises(BadImage, match=r"empty|not an image"):
        decode(data)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(format, orientation):
    data = saved(photo(), format, exif=exif(orientation))
    expected = ImageOps.exif_transpose(opened(data))
    assert upright_size(data) == expected.size == ((64, 96) if orientation > 4 else (96, 64))
    assert difference(decode(data), expected).max() <= 1


def test_cmyk_becomes_rgb():
    assert psnr(decode(saved(photo(mode="CMYK"), quality=98)), photo()) > 40


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled(format):
    levels = np.array([[0, 257, 1000, 32896, 65535]], np.uint16)
    assert decode(saved(Image.fromarray(levels), format), Decoding(1)).ravel().tolist() == [0, 1, 4, 128, 255]


@pytest.mark.parametrize(("levels", "white"), [([0, 0.2, 0.8, 1.02], 1), ([-3, 51, 204, 260], 255)])
def test_float_grey_has_the_white_of_the_dataset_and_not_its_own(levels, white):
    data = saved(Image.fromarray(np.array([levels], np.float32)), "TIFF")
    assert decode(data, Decoding(1, float_white=white)).ravel().tolist() == [0, 51, 204, 255]
    with pytest.raises(BadImage, match="--pixel_range"):
        decode(data, Decoding(1, float_white=256 - white))


def test_alpha_is_blended_on_the_background_or_kept():
    data = saved(Image.new("RGBA", (1, 1), (200, 100, 0, 51)), "PNG")
    assert decode(data).ravel().tolist() == [244, 224, 204]
    assert decode(data, Decoding(background=(0, 0, 100))).ravel().tolist() == [40, 20, 80]
    assert decode(data, Decoding(4)).ravel().tolist() == [200, 100, 0, 51]


def test_a_colour_key_of_a_shallow_png_is_transparent():
    data = b"".join([
        PNG[:8],
        chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, 4, 0, 0, 0, 0)),
        chunk(b"tRNS", b"\0\3"),
        chunk(b"IDAT", zlib.compress(b"\0\x31")),
        chunk(b"IEND", b""),
    ])  # fmt: skip
    assert decode(data, Decoding(4)).tolist() == [[[51, 51, 51, 0], [17, 17, 17, 255]]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "MPO"])
def test_an_animation_gives_its_first_frame(format):
    red, blue = Image.new("RGB", (16, 16), "red"), Image.new("RGB", (16, 16), "blue")
    assert difference(decode(saved(red, format, save_all=True, append_images=[blue])), red).max() <= 3


WHOLE = {
    "no end marker": (JPEG[:-2], JPEG),
    "half an end marker": (JPEG[:-1], JPEG),
    "progressive without end marker": (PROGRESSIVE[:-2], PROGRESSIVE),
    "bytes after the end": (JPEG + b"trailer\xff\xd8", JPEG),
    "bytes before the end": (JPEG[:-2] + b"\1" * 40 + JPEG[-2:], JPEG),
    "bytes between segments": (JPEG[:SCAN] + b"junk" + JPEG[SCAN:], JPEG),
    "bytes between segments, no end": (JPEG[:SCAN] + b"junk" + JPEG[SCAN:-2], JPEG),
    "fill bytes": (JPEG[:SCAN] + b"\xff\xff" + JPEG[SCAN:], JPEG),
    "unknown JFIF version": (JPEG[:11] + b"\7" + JPEG[12:], JPEG),
    "zeros in the scan header": (JPEG[: SCAN + 12] + b"\0" + JPEG[SCAN + 13 :], JPEG),
    "broken EXIF": (with_segment(JPEG, 0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f"), JPEG),
    "orientation 9": (with_segment(JPEG, 0xE1, exif(9)), JPEG),
    "broken profile": (with_segment(JPEG, 0xE2, b"ICC_PROFILE\0\7\2xx"), JPEG),
    "bad text CRC": (with_chunk(PNG, b"tEXt", b"a\0b", crc=1), PNG),
    "huge text": (with_chunk(PNG, b"zTXt", b"a\0\0" + zlib.compress(bytes(9_000_000))), PNG),
    "huge XMP": (with_chunk(PNG, b"iTXt", b"a\0\1\0\0\0" + zlib.compress(bytes(2_000_000))), PNG),
    "broken PNG profile": (with_chunk(PNG, b"iCCP", b"a\0\0junk"), PNG),
    "bad pixel CRC": (PNG[:-16] + b"\0\0\0\0" + PNG[-12:], PNG),
    "unknown critical chunk": (with_chunk(PNG, b"ABCD", b""), PNG),
    "no end chunk": (PNG[:-12], PNG),
    "bytes after the end chunk": (PNG + b"trailer", PNG),
}


@pytest.mark.parametrize("flaw", WHOLE)
def test_an_image_that_shows_whole_is_decoded_quietly(flaw, capfd, recwarn):
    data, sound = WHOLE[flaw]
    assert difference(decode(data), opened(sound)).max() <= 1
    assert not recwarn
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("flaw", WHOLE)
def test_a_flawed_image_is_stored_so_that_stock_readers_read_it(flaw, tf):
    data, sound = WHOLE[flaw]
    stored = convert(data).data
    assert psnr(tf.io.decode_image(stored).numpy(), opened(sound)) > 35
    assert psnr(np.asarray(opened(stored)), opened(sound)) > 35


@pytest.mark.parametrize(
    "data",
    [*FILES.values(), PROGRESSIVE, saved(photo(mode="CMYK")), with_segment(JPEG, 0xE1, b"Exif\0\0" + JPEG)],
    ids=[*FILES, "progressive", "cmyk", "thumbnail"],
)
def test_a_file_cut_anywhere_is_a_reject_or_still_whole(data, capfd):
    whole = convert(data, format="raw").data
    markers = [at + step for at in range(len(data) - 3) if data[at] == 0xFF for step in (0, 2)]
    for cut in [*range(0, len(data), len(data) // 40), *(markers if sniff(data) == "jpeg" else ())]:
        sample = convert(data[:cut])
        if sample.drop is None:
            assert convert(data[:cut], format="raw").data == whole, cut
    assert convert(data[: len(data) // 2]).drop.rejected
    assert capfd.readouterr() == ("", "")


def test_a_download_filled_up_with_zeros_is_truncated():
    assert "truncated" in convert(JPEG[:-300] + bytes(3000)).drop.reason


def test_only_the_decode_check_sees_damage_between_header_and_end_marker():
    data = JPEG[:-300] + JPEG[-2:]
    assert convert(data, check="structure").data is data
    assert "damaged" in convert(data).drop.reason
    assert "damaged" in convert(data, "resize(8)").drop.reason


@pytest.mark.parametrize("flaw", ["unknown JFIF version", "broken profile"])
def test_a_harmless_complaint_does_not_hide_damage(flaw):
    data = WHOLE[flaw][0]
    assert "damaged" in convert(data[:-300] + data[-2:]).drop.reason


@pytest.mark.parametrize("format", FILES)
def test_random_damage_gives_pixels_or_a_reject_and_no_noise(format, capfd, recwarn):
    draw, rejects = random.Random(0), 0
    for _ in range(150):
        data = bytearray(FILES[format])
        for _ in range(3):
            data[draw.randrange(draw.choice([40, 200, len(data)]))] = draw.randrange(256)
        try:
            pixels = decode(bytes(data), Decoding(max_pixels=100_000))
        except BadImage:
            rejects += 1
        else:
            assert pixels.shape == (*upright_size(bytes(data))[::-1], 3)
    assert rejects
    assert not recwarn
    assert capfd.readouterr() == ("", "")


def test_the_pixel_limit_applies_before_allocation():
    frame = JPEG.index(b"\xff\xc0") + 5
    bombs = [
        JPEG[:frame] + struct.pack(">HH", 60000, 60000) + JPEG[frame + 4 :],
        PNG[:8] + chunk(b"IHDR", struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)) + PNG[33:],
        b"P6 60000 60000 255 ",
    ]
    tracemalloc.start()
    reasons = {convert(bomb, "resize(8)").drop.reason for bomb in bombs}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reasons == {"60000x60000 is over the limit of 250,000,000 pixels"}
    assert peak < 5_000_000
    assert decode(JPEG, Decoding(max_pixels=96 * 64)).shape == (64, 96, 3)
    with pytest.raises(BadImage, match="over the limit"):
        decode(JPEG, Decoding(max_pixels=96 * 64 - 1))


@pytest.mark.parametrize(
    "settings", [{"channels": 2}, {"channels": True}, {"background": 256}, {"max_pixels": 0}]
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(SetupError, match=next(iter(settings))):
        Decoding(**settings)


def test_transparent_webp_is_blended_like_pillow():
    data = saved(photo(mode="RGBA"), "WEBP", lossless=True)
    assert difference(decode(data), on_white(opened(data))).max() <= 1
