"""JPEG: the header walk, and decoding at full or reduced scale."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence

import numpy as np
import simplejpeg

from transforms.errors import BadImage
from transforms.formats import pillow
from transforms.formats.header import Header, exif_orientation
from transforms.geometry import Size

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _EXIF = 0xDA, 0xE1
_HUFFMAN_FRAMES = {0xC0, 0xC1, 0xC2}
_PROGRESSIVE_FRAME = 0xC2
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# JFIF and Adobe segments are not among these: they say which colour space the pixels are in.
_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}
_FRAME = struct.Struct(">BHHB")
# A marker that starts a segment: not stuffing, fill, a restart, or the start or end of the image.
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_SEGMENT_MARKERS = {*range(0xC0, 0xD0), *range(0xDA, 0xFF)}
_PLAIN_SEGMENTS = _SEGMENT_MARKERS - _FRAMES - {_SCAN, _EXIF}
# For the byte after 0xFF: not stuffing, a restart or fill.
_IS_MARKER = ~np.isin(np.arange(256), [0, *range(0xD0, 0xD8), 0xFF])
# The warnings after which libjpeg makes pixels up. Its others leave the picture whole.
_DAMAGE = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_COLOURSPACES = {1: "GRAY", 4: "CMYK"}
_TRUNCATED = "truncated JPEG"


def read_header(data: bytes) -> Header:
    """Walks the segments up to the first scan, then looks for the end marker."""
    # The one loop that every kept JPEG pays for, hence no generator and no calls.
    at, frame, orientation, tidy = 2, 0, 0, True
    try:
        while True:
            marker = data[at + 1]
            if data[at] != 0xFF or marker not in _PLAIN_SEGMENTS:
                if data[at] != 0xFF or marker not in _SEGMENT_MARKERS:
                    found = _SEGMENT.search(data, at)
                    at, tidy = found.start() if found else len(data), False
                    continue
                if marker == _SCAN:
                    break
                if marker != _EXIF:
                    frame = frame or at
                elif not orientation and data.startswith(b"Exif\0", at + 4):
                    orientation = exif_orientation(data[at + 10 : at + 2 + data[at + 2] * 256 + data[at + 3]])
            at += 2 + data[at + 2] * 256 + data[at + 3]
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
    return Header("jpeg", (width, height), orientation or 1, True, components if ordinary else 0)


def has_stray_marker(data: bytes) -> bool:
    """Whether a marker stands where none belongs, as most damage among the pixels leaves one.

    This takes a tenth of the time of decoding, or less, and only decoding tells whether harm was done.
    """
    everything = np.frombuffer(data, np.uint8)
    places = np.flatnonzero(everything[:-1] == 0xFF)
    end = 2
    for at in places[_IS_MARKER[everything[1:][places]]].tolist():
        if at >= end:
            marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
            if marker == _END[1]:
                # What follows the image may be another, but cannot otherwise end as one does.
                return data.endswith(_END, at + 2) and data.find(_START, at) < 0
            if marker not in _SEGMENT_MARKERS or (marker != _SCAN and data[end : end + 1] != b"\xff"):
                return True
    return True


def sound_headers(files: Sequence[bytes]) -> list[tuple[int, int, int] | None]:
    """The width, height and channels of each file that is plainly an ordinary JPEG without a stray marker.

    None says only that a file needs a closer look. All are searched at once, which is several times faster.
    """
    everything = np.frombuffer(b"".join([*files, b"\0"]), np.uint8)
    places = np.flatnonzero((everything[:-1] == 0xFF) & (everything[1:] != 0))
    places = np.append([0, 0], places[_IS_MARKER[everything[places + 1]]])
    scans = np.cumsum(everything.take(places + 1, mode="clip") == _SCAN)
    ends = np.cumsum([0, *map(len, files)])
    lasts = np.searchsorted(places, ends - 1).clip(2) - 1
    # The last marker ends the file, and the one before starts its only scan.
    plain = (places[lasts] == ends - 2) & (scans[lasts - 1] > scans[lasts - 2])
    plain = plain[1:] & (np.diff(scans[lasts]) == 1)
    return [
        _ordinary(data) if is_plain else None for data, is_plain in zip(files, plain.tolist(), strict=True)
    ]


def _ordinary(data: bytes) -> tuple[int, int, int] | None:
    try:
        _, (width, height), _, _, channels = read_header(data)
    except BadImage:
        return None
    is_whole = data.startswith(_START) and data.endswith(_END)
    return (width, height, channels) if channels and width and height and is_whole else None


def reduced_size(size: Size, eighths: int) -> Size:
    return -(-size[0] * eighths // 8), -(-size[1] * eighths // 8)


def decode(data: bytes, header: Header, eighths: int = 8, may_pad: bool = False) -> np.ndarray:
    """The stored pixels: grey, RGB or, with `may_pad`, RGBX. They have the reduced size, or else the full."""
    if header.ordinary_channels:
        components, ended = header.ordinary_channels, True
    else:
        data, components, ended = _repaired(data)
    width, height = reduced_size(header.size, eighths)
    # Unlike RGBX, libjpeg's RGBA promises an opaque fourth byte.
    colourspace = _COLOURSPACES.get(components, "RGBA" if may_pad else "RGB")
    try:
        pixels = simplejpeg.decode_jpeg(data, colourspace, min_width=width, min_height=height)
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise BadImage(f"truncated or damaged JPEG: {error}") from None
        if not ended:
            # libjpeg reports only its first complaint, so nothing shows that the last rows are there.
            raise BadImage(f"JPEG without an end marker: {error}") from None
    else:
        if components != 4 and pixels.shape[:2] == (height, width):
            return pixels
    # Pillow knows the conventions of CMYK, takes any chroma layout, and passes over harmless warnings.
    # It reduces only by whole numbers.
    return pillow.decode_jpeg(_repaired(data)[0], 1 if 8 % eighths else 8 // eighths)


def _repaired(data: bytes) -> tuple[bytes, int, bool]:
    """The file with an end marker and without metadata or stray header bytes; its number of components;
    and whether the end marker was there."""
    parts, frame, scan = [_START], b"", len(data)
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            scan = start
            break
        if marker not in _METADATA:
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
