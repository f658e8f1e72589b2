"""JPEG: the header walk, removing metadata, and decoding."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator, Sequence

import numpy as np
import simplejpeg

from transforms.errors import BadImage
from transforms.formats import pillow
from transforms.formats.header import Header, exif_orientation

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _JFIF, _EXIF, _PROFILE, _ADOBE = 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_USUAL_START = _START + b"\xff\xe0\0\x10JFIF\0"
_PROFILE_NAME = b"ICC_PROFILE\0"
_PROFILE_PART = 65_519
MAX_PROFILE = 255 * _PROFILE_PART
_HUFFMAN_FRAMES = {0xC0, 0xC1, 0xC2}
_PROGRESSIVE_FRAME = 0xC2
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_METADATA = set(range(0xE0, 0xFF))
_FRAME = struct.Struct(">BHHB")
# A marker that starts a segment: not stuffing, fill, a restart, or the start or end of the image.
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_SEGMENT_MARKERS = {*range(0xC0, 0xD0), *range(0xDA, 0xFF)}
_TABLES = _SEGMENT_MARKERS - _FRAMES - _METADATA - {_SCAN}
# Whatever ends a scan: not stuffing, a restart or fill.
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
# The header that libjpeg writes: JFIF, quantization tables, an 8-bit baseline frame and Huffman tables. A
# pattern cannot read a length, so it lists those that a Huffman table may have, the standard ones first.
_HUFFMAN_TABLE = b"|".join(
    rb"\x%02x.{%d}" % (size, size - 2) for size in dict.fromkeys([31, 181, *range(20, 182)])
)
_PLAIN_HEADER = re.compile(
    _USUAL_START + rb".{9}(?:\xff\xdb\0\x43.{65})+\xff\xc0\0(\x11\x08.{4}\x03.{9}|\x0b\x08.{4}\x01.{3})"
    rb"(?:\xff\xc4\0(?:%b))+\xff\xda" % _HUFFMAN_TABLE,
    re.DOTALL,
)
_SHAPE = struct.Struct(">2xHHB")
_SHORT_SCAN = 12_000
"""In bytes: up to here, the regular expression alone is faster than NumPy."""
_STRETCH = 1 << 17
"""NumPy looks at so many bytes at a time, which stay in the processor's cache."""
# The warnings after which libjpeg makes pixels up. Its others leave the picture whole.
_DAMAGE = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_COLOURSPACES = {1: "GRAY", 4: "CMYK"}
_TRUNCATED = "truncated JPEG"


def plain_shapes(files: Sequence[bytes]) -> list[tuple[int, int, int] | None]:
    """The height, width and channels of each file as libjpeg writes it, with one whole scan and nothing else.

    It is a short cut: `read_header` would call such a file ordinary, and `stripped` would return it as it is.
    """
    headers = list(map(_PLAIN_HEADER.match, files))
    short = [file if len(file) <= _STRETCH else b"" for file in files]
    suspects = _unstuffed(np.frombuffer(b"".join(short), np.uint8))  # Where to look in all those files.
    shapes: list[tuple[int, int, int] | None] = [None] * len(files)
    starts = itertools.accumulate(map(len, short), initial=0)
    for at, (file, header, start) in enumerate(zip(files, headers, starts, strict=False)):
        if header and file.endswith(_END):
            first = suspects.find(1, start + header.end()) - start if short[at] else header.end()
            if first == len(file) - 2 or ((found := _end_of_scan(file, first)) and found.end() == len(file)):
                shapes[at] = _SHAPE.unpack_from(header[1])
    return shapes


def read_header(data: bytes) -> Header:
    """Walks the segments up to the first scan, then looks for the end marker."""
    # Many kept JPEGs pay for this loop, hence no generator and few calls.
    at, frame, orientation, tidy, bare = 20 if data.startswith(_USUAL_START) else 2, 0, 0, True, True
    profile_parts: list[slice] = []
    try:
        while True:
            marker = data[at + 1] if data[at] == 0xFF else 0
            if marker in _TABLES:
                at += data[at + 2] * 256 + data[at + 3] + 2
            elif marker == _SCAN:
                break
            elif marker in _SEGMENT_MARKERS:
                end = at + data[at + 2] * 256 + data[at + 3] + 2
                if marker in _FRAMES:
                    frame = frame or at
                elif marker == _PROFILE and data.startswith(_PROFILE_NAME, at + 4, end):
                    profile_parts.append(slice(at + 4 + len(_PROFILE_NAME), end))
                else:
                    bare = False
                    if marker == _EXIF and not orientation and data.startswith(b"Exif\0", at + 4):
                        orientation = exif_orientation(data[at + 10 : end])
                at = end
            else:
                found = _SEGMENT.search(data, at)
                at, tidy = found.start() if found else len(data), False
    except IndexError:
        raise BadImage(_TRUNCATED) from None
    if not frame or frame + 10 > at:
        raise BadImage("JPEG without a frame header")
    bits, height, width, components = _FRAME.unpack_from(data, frame + 4)
    if bits != 8:
        raise BadImage(f"{bits}-bit JPEG is not supported")
    ordinary = (
        tidy
        and orientation < 2
        and components in (1, 3)
        and data[frame + 1] in _HUFFMAN_FRAMES
        # Searching from the scan skips a thumbnail's end marker, and allows for bytes after the image's own.
        and (data.endswith(_END) or data.find(_END, at) > 0)
    )
    channels, bare_scan = components if ordinary else 0, at if bare and tidy else 0
    return Header("jpeg", (width, height), orientation or 1, True, channels, bare_scan, tuple(profile_parts))


def stripped(data: bytes, header: Header) -> tuple[bytes, bool]:
    """The file without metadata, thumbnails and trailer; and whether that cut anything off a scan.

    Most damage among the pixels leaves a marker where none belongs, which such a cut removes too. Only
    decoding tells whether harm was done. A file with nothing to remove is returned itself.
    """
    if header.bare_scan:
        found = _end_of_scan(data, header.bare_scan + 2)
        if found and found.end() == len(data) and data.endswith(_END):
            return data, False
    view, parts, end, in_scans, is_cut = memoryview(data), list[bytes | memoryview]([_START]), 2, False, False
    while (found := _MARKER.search(data, end)) and found[0] != _END:
        start, marker = found.start(), found[0][1]
        is_cut |= in_scans and (start > end or marker in _METADATA or marker not in _SEGMENT_MARKERS)
        end = start + 2
        if marker in _SEGMENT_MARKERS:
            end += int.from_bytes(data[end : end + 2], "big")
            if marker == _SCAN:
                found, in_scans = _end_of_scan(data, end), True
                end = found.start() if found else len(data)
            parts.append(_needed(data[start:end]) if marker in _METADATA else view[start:end])
    result = b"".join([*parts, _END])
    return data if result == data else result, is_cut or not found or end + 2 != len(data)


def _end_of_scan(data: bytes, start: int) -> re.Match[bytes] | None:
    """The first marker from `start` on. In a long scan, NumPy finds where to look in a third of the time."""
    while len(data) - start > _SHORT_SCAN:
        suspects = _unstuffed(np.frombuffer(data, np.uint8, min(len(data) - start, _STRETCH + 1), start))
        if (first := suspects.find(1)) >= 0:
            return _MARKER.search(data, start + first)
        start += len(suspects)
    return _MARKER.search(data, start)


def _unstuffed(values: np.ndarray) -> bytearray:
    """For each byte but the last, 1 if it is 0xFF and no 0 follows."""
    found = bytearray(len(before := values[:-1]))
    mask = np.equal(before, 0xFF, out=np.frombuffer(found, bool))
    np.logical_and(mask.view(np.uint8), values[1:], out=mask)
    return found


def _needed(segment: bytes) -> bytes:
    """What decoding needs of a segment of metadata. JFIF's and Adobe's say which colour space is used."""
    marker, body = segment[1], segment[4:]
    if marker == _JFIF and body.startswith(b"JFIF\0") and len(body) >= 14:
        return _segment(marker, body[:12] + b"\0\0")  # The size of its thumbnail.
    if marker == _ADOBE and body.startswith(b"Adobe"):
        return _segment(marker, body[:12])
    return segment if marker == _PROFILE and body.startswith(_PROFILE_NAME) else b""


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def profile(data: bytes, header: Header) -> bytes:
    """The colour profile, which may come in numbered parts, or nothing."""
    return b"".join([part[2:] for part in sorted(map(data.__getitem__, header.profile_parts))])


def count_components(data: bytes) -> int:
    """1 for grey, 3 for colour and 4 for CMYK, of a file whose header has been read."""
    return next((data[start + 9] for marker, start, _ in _segments(data) if marker in _FRAMES), 0)


def with_profile(data: bytes, icc: bytes) -> bytes:
    """A file that was just encoded, with a colour profile after its JFIF segment."""
    parts = [icc[at : at + _PROFILE_PART] for at in range(0, len(icc), _PROFILE_PART)]
    segments = (
        _segment(_PROFILE, _PROFILE_NAME + bytes([number, len(parts)]) + part)
        for number, part in enumerate(parts, 1)
    )
    return b"".join([data[:20], *segments, data[20:]])


def decodes_quietly(data: bytes) -> bool:
    """Whether libjpeg has no complaint. Grey at 1/8 scale takes half the time, and reads every bit."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_width=1, min_height=1)
    except ValueError:
        return False
    return True


def decode(data: bytes, header: Header, may_pad: bool = False, *, repair: bool = False) -> np.ndarray:
    """The stored pixels: grey or RGB. With `may_pad`, RGB and ordinary grey come as RGBX.

    They are never decoded at a reduced scale, at which fine coloured stripes and a flat colour can give the
    very same pixels, though their resizes are 28 dB apart.
    """
    if header.ordinary_channels and not repair:
        components, ended = header.ordinary_channels, True
    else:
        data, components, ended = _repaired(data)
    # Unlike RGBX, libjpeg's RGBA promises an opaque fourth byte.
    colourspace = _COLOURSPACES.get(components, "RGBA" if may_pad else "RGB")
    if may_pad and header.ordinary_channels == 1:
        colourspace = "RGBA"
    try:
        pixels = simplejpeg.decode_jpeg(data, colourspace)
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise BadImage(f"truncated or damaged JPEG: {error}") from None
        if header.ordinary_channels and not repair:  # A complaint about metadata may hide one about pixels.
            return decode(data, header, may_pad, repair=True)
        if not ended:
            # libjpeg reports only its first complaint, so nothing shows that the last rows are there.
            raise BadImage(f"JPEG without an end marker: {error}") from None
    else:
        if components != 4:
            return pixels
    # Pillow knows the conventions of CMYK, takes any chroma layout, and passes over harmless warnings.
    return pillow.decode(data, "jpeg")


def _repaired(data: bytes) -> tuple[bytes, int, bool]:
    """The file with an end marker and without metadata or stray header bytes; its number of components;
    and whether the end marker was there."""
    parts, frame, scan = [_START], b"", len(data)
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            scan = start
            break
        if marker == _JFIF and (jfif := _needed(data[start:end])):
            parts.append(jfif[:9] + b"\1" + jfif[10:])  # libjpeg complains of any other version.
        elif marker == _ADOBE or marker not in _METADATA:
            parts.append(data[start:end])
        if marker in _FRAMES:
            frame = frame or data[start:end]
    if len(frame) < 10:
        raise BadImage("JPEG without a frame header")
    if data.find(_END, scan) > 0:
        return b"".join([*parts, data[scan:]]), frame[9], True
    # libjpeg cannot tell when arithmetic coding runs dry, nor when whole scans are missing.
    if frame[1] not in _HUFFMAN_FRAMES or not _has_every_scan(data, frame):
        raise BadImage(_TRUNCATED)
    # An interrupted download may be filled up with zeros, and zeros decode without complaint.
    stop = len(data.rstrip(b"\0")) + 2
    return b"".join([*parts, data[scan:stop], _END]), frame[9], False


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, passing over whatever lies between them."""
    end = 2
    while found := _SEGMENT.search(data, end):
        start = found.start()
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        yield data[start + 1], start, end


def _has_every_scan(data: bytes, frame: bytes) -> bool:
    """Whether scans were begun for the last bit of every coefficient of every component."""
    missing = {(component, index) for component in frame[10::3] for index in range(64)}
    for marker, start, end in _segments(data):
        if marker == _SCAN and start + 10 <= end <= len(data):
            progressive = frame[1] == _PROGRESSIVE_FRAME
            first, last, bits = data[end - 3 : end] if progressive else (0, 63, 0)
            if bits & 0x0F == 0:
                components = data[start + 5 : end - 3 : 2]
                missing -= {(component, i) for component in components for i in range(first, last + 1)}
    return not missing
