"""Bytes that are kept: what is removed from them, and what damage is found in them."""

import zlib

import numpy as np
import pytest
from PIL import Image

from tests.transforms.images import convert, exif, opened, photo, saved, segment, with_chunk, with_segment
from transforms.decoding import Decoding
from transforms.encoding import Encoding
from transforms.formats import jpeg
from transforms.keeping import keep_plain_jpegs
from transforms.sample import Sample
from transforms.steps import EncodeStep

SECRET = b"SECRET"
JPEG, PNG = saved(photo()), saved(photo(), "PNG")
PROGRESSIVE = saved(photo(), progressive=True)
LAST_SCAN = PROGRESSIVE.rindex(b"\xff\xda")
# Adobe's segment says that these channels are RGB, and not YCbCr.
ADOBE = saved(photo(), keep_rgb=True)
PROFILED = saved(photo(), icc_profile=bytes(range(256)) * 300)
COLOURED = with_chunk(saved(photo(), "PNG", icc_profile=b"profile", dpi=(72, 72)), b"gAMA", b"\0\1\0\0")

# Each file with metadata, and the file as it was before that was added.
FILES = {
    "EXIF with a thumbnail": (with_segment(JPEG, 0xE1, exif(1) + SECRET + JPEG), JPEG),
    "XMP": (saved(photo(), xmp=SECRET), JPEG),
    "IPTC": (with_segment(JPEG, 0xED, b"Photoshop 3.0\0" + SECRET), JPEG),
    "a comment": (saved(photo(), comment=SECRET + b"\xff\xd9"), JPEG),
    "content credentials": (with_segment(JPEG, 0xEB, SECRET), JPEG),
    "a JFIF thumbnail": (JPEG[:2] + segment(0xE0, JPEG[6:18] + b"\2\1" + SECRET) + JPEG[20:], JPEG),
    "a JFXX thumbnail": (JPEG[:20] + segment(0xE0, b"JFXX\0\x10" + SECRET) + JPEG[20:], JPEG),
    "a second picture": (saved(photo(), "MPO", save_all=True, append_images=[photo(32, 32)]), JPEG),
    "a trailer": (JPEG + SECRET, JPEG),
    "a trailer that ends like a JPEG": (JPEG + SECRET + JPEG, JPEG),
    "a comment after the scan": (JPEG[:-2] + segment(0xFE, SECRET) + JPEG[-2:], JPEG),
    "XMP between scans": (
        PROGRESSIVE[:LAST_SCAN] + segment(0xE1, SECRET) + PROGRESSIVE[LAST_SCAN:],
        PROGRESSIVE,
    ),
    "beside Adobe's segment": (with_segment(ADOBE, 0xEE, SECRET), ADOBE),
    "beside a profile": (with_segment(PROFILED, 0xE2, b"FPXR\0" + SECRET), PROFILED),
    "PNG text": (with_chunk(PNG, b"tEXt", b"Author\0" + SECRET), PNG),
    "PNG packed text": (with_chunk(PNG, b"zTXt", b"Author\0\0" + zlib.compress(SECRET)), PNG),
    "PNG XMP": (with_chunk(PNG, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + SECRET), PNG),
    "PNG EXIF": (saved(photo(), "PNG", exif=exif(1) + SECRET), PNG),
    "PNG time": (with_chunk(COLOURED, b"tIME", b"\7\xe8\1\1\0\0\0"), COLOURED),
    "PNG private chunk": (with_chunk(PNG, b"prVt", SECRET), PNG),
    "PNG trailer": (PNG + SECRET, PNG),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("check", ["decode", "structure"])
def test_metadata_is_removed_and_nothing_else(name, check):
    data, clean = FILES[name]
    assert convert(data, check=check).data == clean != data
    assert convert(clean, check=check).data is clean
    assert convert(data, check=check, keep_metadata=True).data is data
    record = Sample("key", data, format="png" if "PNG" in name else "jpeg")
    assert convert(record, check=check, copies_records=True).data == clean


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("encoding", ["auto", "webp"])
def test_a_turned_file_is_stored_upright_and_without_metadata(format, encoding):
    tags = Image.Exif()
    tags[0x0112], tags[0x013B] = 6, SECRET.decode()
    stored = convert(saved(photo(), format, exif=tags, xmp=SECRET), format=encoding).data
    assert opened(stored).size == (64, 96) and SECRET not in stored and not opened(stored).getexif()


def test_an_animated_png_leaves_only_its_first_frame():
    stored = opened(convert(saved(photo(), "PNG", save_all=True, append_images=[photo(seed=1)])).data)
    assert stored.n_frames == 1 and np.array_equal(stored, photo())


def test_masks_lose_their_metadata_too():
    clean = saved(photo(mode="L"), "PNG")
    mask = with_chunk(clean, b"tEXt", b"Author\0" + SECRET)
    sample = Sample("key", JPEG, columns={"mask": mask, "objects/mask": [clean, mask]})
    assert convert(sample).columns == {"mask": clean, "objects/mask": [clean, clean]}
    assert convert(sample, keep_metadata=True).columns == sample.columns


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("keep_metadata", [False, True])
def test_a_marker_among_a_jpegs_pixels_makes_a_reject_even_unasked(settings, keep_metadata):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    data = saved(noise, **settings)
    assert convert(data + b"trailer\xff\x44", check="structure").data == data
    for marker in (b"\x44", b"\xc4", b"\xd8", b"\xd9", b"\xe1"):
        damaged = data[:-300] + b"\xff" + marker + data[-298:]
        assert convert(damaged, check="structure", keep_metadata=keep_metadata).drop.rejected, marker


def test_a_bad_table_makes_a_reject():
    at = JPEG.index(b"\xff\xc4") + 5
    assert convert(JPEG[:at] + b"\x09" + JPEG[at + 1 :]).drop.rejected


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("check", ["decode", "structure"])
def test_the_short_cut_for_plain_jpegs_agrees_with_the_general_way_whichever_byte_is_wrong(mode, check):
    data = saved(photo(24, 16, mode=mode), optimize=True)
    decoding, encoding = Decoding(max_pixels=10_000), Encoding(check=check)
    wrongs = [
        (at, wrong) for at in range(len(data)) for wrong in (b"", b"\0", b"\xff", bytes([data[at] ^ 2]))
    ]
    files = [data, *(data[:at] + wrong + data[at + 1 :] for at, wrong in wrongs)]
    samples = [Sample("key", file) for file in files]
    are_kept = keep_plain_jpegs(samples, decoding, encoding, lambda _: None)
    assert are_kept[0]
    for file, sample, is_kept in zip(files, samples, are_kept, strict=True):
        given = Sample("key", file)
        assert vars(sample) == vars(EncodeStep(encoding, decoding)(given) if is_kept else given)


@pytest.mark.parametrize("stretch", [100, 1 << 17])
def test_the_short_cut_takes_restarts_and_leaves_what_follows_an_image(stretch, monkeypatch):
    monkeypatch.setattr(jpeg, "_STRETCH", stretch)
    plain, restarting = saved(photo(24, 16)), saved(photo(64, 48), restart_marker_rows=1)
    restarting = restarting.replace(restarting[restarting.index(b"\xff\xdd") :][:6], b"")
    files = [plain, b"", plain + SECRET + plain, restarting, plain[:-2], plain[:-2] + b"\xff", plain]
    assert jpeg.plain_shapes(files) == [(16, 24, 3), None, None, (48, 64, 3), None, None, (16, 24, 3)]


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_long_scans_are_searched_to_the_byte(settings, monkeypatch):
    data = saved(photo(), **settings)
    monkeypatch.setattr(jpeg, "_SHORT_SCAN", 10)
    for stretch in range(1, 40):
        monkeypatch.setattr(jpeg, "_STRETCH", stretch)
        assert convert(data, check="structure").data is data
        assert convert(data + SECRET + data, check="structure").data == data
        assert convert(data[:-2] + segment(0xFE, SECRET) + data[-2:], check="structure").data == data
