"""From an image file to the picture that a person sees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from transforms.channels import from_rgbx, with_channels
from transforms.checks import Colour, as_colour, as_range, check_integer, check_switch
from transforms.dice import Range
from transforms.errors import BadImage, SetupError
from transforms.formats import jpeg, pillow, png
from transforms.formats.header import Header
from transforms.formats.profiles import profile_of
from transforms.geometry import Box, Size, stored_box, turned_size, upright
from transforms.headers import sniff
from transforms.picture import Picture, RgbxPicture
from transforms.resampling import has_simd, resample

DEFAULT_MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""

# Decoding a JPEG at reduced scale filters crudely, and turns fine patterns into moiré unless a resize then
# removes much more. For a scale in eighths: the least shrink, and the least side, at which the worst of many
# photos of cloth stays 45 dB from a resize of all its pixels. The side counts because the edge of a crop is
# only as exact as a reduced pixel. 4/8 is no faster than 3/8, and needs twice the shrink.
_REDUCED_SCALES = ((1, 32.0, 2000), (2, 11.5, 2000), (3, 5.8, 0))
_FULL = 8


@dataclass(frozen=True)
class Decoding:
    """How files become pixels. Without `channels`, files get 3 and arrays keep their own."""

    channels: int | None = None
    background: Colour = (255, 255, 255)
    """What shows through transparent pixels, unless there are 4 channels."""
    max_pixels: int = DEFAULT_MAX_PIXELS
    full_decode: bool = False
    """Never decode a JPEG at reduced scale, however much it is then shrunk."""
    srgb: bool = False
    """Apply colour profiles."""
    pixel_range: Range | None = None
    """The levels of black and white in files of more than 8 bits."""

    def __post_init__(self) -> None:
        if self.channels is not None and (type(self.channels) is not int or self.channels not in (1, 3, 4)):
            raise SetupError(f"channels must be 1, 3 or 4, not {self.channels!r}.")
        object.__setattr__(self, "background", as_colour("background", self.background))
        check_integer("max_pixels", self.max_pixels, 1)
        check_switch("full_decode", self.full_decode)
        check_switch("srgb", self.srgb)
        if self.pixel_range is not None:
            black, white = as_range("pixel_range", self.pixel_range, -1e38, 1e38)
            if black == white:
                raise SetupError(f"pixel_range must be (black, white), not {self.pixel_range!r}.")
            object.__setattr__(self, "pixel_range", (black, white))

    def can_keep(self, channels: int) -> bool:
        """Whether an ordinary file of so many channels may be stored as it is."""
        return channels == self.channels if self.channels else channels in (1, 3)


def read_header(data: bytes) -> Header:
    """The header of an image file of any format. Raises BadImage."""
    if data.startswith(b"\xff\xd8\xff"):
        header = jpeg.read_header(data)
    elif format := sniff(data):
        header = png.read_header(data) if format == "png" else pillow.read_header(data, format)
    else:
        raise BadImage("not an image of a known format" if data else "empty file")
    if 0 in header.size:
        raise BadImage(f"{header.format.upper()} without pixels")
    return header


def upright_size(data: bytes) -> Size:
    """The width and height that a person sees, from the header alone. Raises BadImage."""
    header = read_header(data)
    return turned_size(header.size, header.orientation)


def decode(data: bytes, decoding: Decoding | None = None) -> np.ndarray:
    """The upright image as height x width x channels, uint8. Raises BadImage."""
    return np.ascontiguousarray(FilePicture(data, decoding or Decoding()).pixels())


def check_pixel_limit(size: Size, max_pixels: int) -> None:
    """Raises BadImage for an image that must not be allocated."""
    if size[0] * size[1] > max_pixels:
        raise BadImage(f"{size[0]}x{size[1]} is over the limit of {max_pixels:,} pixels")


class FilePicture(Picture):
    """A picture that is decoded when its pixels are first needed, so any method may raise BadImage.

    A crop only narrows a box. The resize after it then knows how few pixels it needs, and has a JPEG decoded
    at reduced scale. All crops of one file share what has been decoded.
    """

    __slots__ = ("_box", "_decoded", "_decoding", "_eighths", "_profile", "data", "header")

    def __init__(self, data: bytes, decoding: Decoding) -> None:
        header = read_header(data)
        check_pixel_limit(header.size, decoding.max_pixels)
        self._profile = profile_of(data, header.format) if decoding.srgb else None
        self.header = header._replace(ordinary_channels=0) if self._profile else header
        self.data = data
        self.size = turned_size(header.size, header.orientation)
        self.channels = decoding.channels or 3
        self.lossy = header.lossy
        self._decoding = decoding
        self._box: Box = (0, 0, *self.size)
        self._decoded: dict[int, np.ndarray] = {}
        self._eighths: int | None = None

    def pixels(self) -> np.ndarray:
        left, top, right, bottom = self._box
        return upright(self._stored(_FULL), self.header.orientation)[top:bottom, left:right]

    def check(self, thoroughly: bool) -> None:
        """Raises BadImage for a file unfit to keep. It is decoded only on suspicion, or `thoroughly`."""
        if thoroughly or (self.header.format == "jpeg" and jpeg.has_stray_marker(self.data)):
            self.pixels()

    def shared(self, shrink: float) -> Picture:
        # Left to themselves, users that shrink by different amounts would decode at different scales.
        whole = self._cropped((0, 0, *self.size))
        whole._eighths = self._eighths_for(shrink)
        return whole

    def _cropped(self, box: Box) -> FilePicture:
        part = object.__new__(FilePicture)
        part.data, part.header, part.channels, part.lossy = self.data, self.header, self.channels, self.lossy
        part._decoding, part._decoded, part._eighths = self._decoding, self._decoded, self._eighths
        part._profile = self._profile
        x, y = self._box[:2]
        part._box = (x + box[0], y + box[1], x + box[2], y + box[3])
        part.size = (box[2] - box[0], box[3] - box[1])
        return part

    def _resized(self, size: Size, filter: str) -> Picture:
        # These two pick or average exact source pixels, which neither a reduced nor an unturned image has.
        if filter in ("nearest", "box"):
            return super()._resized(size, filter)
        eighths = self._eighths or self._eighths_for(min(self.size[0] / size[0], self.size[1] / size[1]))
        stored = self._stored(eighths, may_pad=has_simd(filter))
        scale = 1 if stored.shape[1::-1] == self.header.size else eighths / _FULL
        orientation = self.header.orientation
        left, top, right, bottom = stored_box(self._box, self.header.size, orientation)
        # Rounding this box would shift the picture, which costs far more than the reduction does.
        box = (left * scale, top * scale, right * scale, bottom * scale)
        rgbx = stored.shape[2] > self.channels
        # Turning last moves the fewest pixels.
        pixels = upright(
            resample(stored, turned_size(size, orientation), filter, box, rgbx=rgbx), orientation
        )
        return RgbxPicture(pixels, self.lossy) if rgbx else self.with_pixels(pixels)

    def _eighths_for(self, shrink: float) -> int:
        if self.header.format == "jpeg" and not self._decoding.full_decode:
            for eighths, least_shrink, least_side in _REDUCED_SCALES:
                if shrink >= least_shrink and min(self.size) >= least_side:
                    return eighths
        return _FULL

    def _stored(self, eighths: int, *, may_pad: bool = False) -> np.ndarray:
        """The whole image with the right channels, not yet upright. With `may_pad`, RGB may come as RGBX."""
        pixels = self._decoded.get(eighths)
        if pixels is None:
            pixels = self._decoded[eighths] = self._decode(eighths, may_pad and self.channels == 3)
        elif pixels.shape[2] > self.channels and not may_pad:
            pixels = self._decoded[eighths] = from_rgbx(pixels)
        return pixels

    def _decode(self, eighths: int, may_pad: bool) -> np.ndarray:
        format, size = self.header.format, self.header.size
        if format == "jpeg":
            pixels = jpeg.decode(self.data, self.header, eighths, may_pad)
        elif format == "png":
            pixels = png.decode(self.data, self._decoding.pixel_range)
        else:
            pixels = pillow.decode(self.data, format, self._decoding.pixel_range)
        if self._profile:
            pixels = self._profile.applied(pixels, self.data, format)
        if pixels.shape[1::-1] not in (size, jpeg.reduced_size(size, eighths)):
            raise BadImage(f"{format.upper()} whose pixels do not have the size in its header")
        if format == "jpeg" and pixels.shape[2] == 4:
            return pixels
        return with_channels(pixels, self.channels, self._decoding.background)
