"""Face alignment as in CelebA-HQ (Karras et al., "Progressive Growing of GANs", appendix C) and ArcFace."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageFilter, ImageStat

from transforms.channels import from_pillow, to_pillow
from transforms.errors import BadImage
from transforms.geometry import Affine
from transforms.picture import Picture
from transforms.trail import Tracer

# As fractions of the side of the square.
_CONTEXT = 0.1
_BLUR = 0.02
_BLUR_INSIDE = 0.1
_FADE_OUTSIDE = 0.3

# Where ArcFace wants the five points in 112 pixels, as x + iy. Here the first pixel's centre is 0.
_TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
_MIRRORED = [1, 0, 2, 4, 3]


def on_template(picture: Picture, landmarks: np.ndarray, size: int) -> Picture:
    """The face turned, scaled and shifted to lie nearest to ArcFace's template. Raises BadImage."""
    _check_inside(face_square(landmarks).mean(axis=0), picture)
    template = (_TEMPLATE * size / 112 if size % 112 == 0 else (_TEMPLATE + 8) * size / 128) + (0.5 + 0.5j)
    points = _points(landmarks) @ (1, 1j)
    # A similarity is z -> factor z + shift, so the best one is a straight-line fit in complex numbers.
    fits = [np.linalg.lstsq(np.vander(z, 2), template, rcond=None) for z in (points, points[_MIRRORED])]
    # Lists differ on whose left the left eye is. In a profile both orders fit badly, and the given one stays.
    factor, shift = fits[int(4 * fits[1][1].sum() < fits[0][1].sum())][0]
    if abs(factor) * max(picture.size) < 1:
        raise BadImage("its landmarks are not those of a face")
    corners = (np.array([0, size, size + size * 1j, size * 1j]) - shift) / factor
    corners = np.column_stack([corners.real, corners.imag])
    low = np.floor(corners.min(axis=0) - 1).clip(0, np.subtract(picture.size, 1)).astype(int)
    high = np.ceil(corners.max(axis=0) + 1).clip(low + 1, picture.size).astype(int)
    (left, top), (right, bottom) = low.tolist(), high.tolist()
    # OpenCV blends the photo's last pixels with the black beyond them. Pillow needs a margin for that.
    part = picture.cropped((left, top, right, bottom)).padded((1, 1, 1, 1), (0, 0, 0))
    return part.warped(_back(corners - low + 1, size), (size, size), "bilinear", (0, 0, 0))


def aligned(picture: Picture, landmarks: np.ndarray, size: int) -> Picture:
    """The square around the face, `size` pixels a side. Raises BadImage for landmarks that give none."""
    corners = face_square(landmarks)
    _check_inside(corners.mean(axis=0), picture)
    if isinstance(picture, Tracer):
        return picture.warped(_back(corners, size), (size, size))
    side = math.dist(corners[0], corners[1])
    low = np.floor(corners.min(axis=0) - _CONTEXT * side).clip(min=0).astype(int)
    high = np.minimum(np.ceil(corners.max(axis=0) + _CONTEXT * side), picture.size).astype(int)
    (left, top), (right, bottom) = low.tolist(), high.tolist()
    # A warp does not antialias. So it keeps the scale, between two resizes that do; the first saves work.
    scale = min(1, 2 * size / side)
    width, height = (max(1, round(length * scale)) for length in (right - left, bottom - top))
    pixels = picture.cropped((left, top, right, bottom)).resized((width, height)).pixels()
    corners = (corners - low) * (width, height) / (high - low)
    image, corners = _extended(pixels, corners, side * scale)
    warped = max(size, round(side * scale))
    back = _back(corners, warped)
    image = image.transform((warped, warped), Image.Transform.AFFINE, back, Image.Resampling.BICUBIC)
    return picture.with_pixels(from_pillow(image)).resized((size, size))


def face_square(landmarks: np.ndarray) -> np.ndarray:
    """The corners, clockwise from the top left, in coordinates where the first pixel's centre is 0.5."""
    points = _points(landmarks)
    eyes = points[:2].mean(axis=0)
    eye_to_eye, eyes_to_mouth = points[1] - points[0], points[3:].mean(axis=0) - eyes
    rightwards = np.array([eyes_to_mouth[1], -eyes_to_mouth[0]])
    half_side = max(2 * math.hypot(*eye_to_eye), 1.8 * math.hypot(*eyes_to_mouth))
    if half_side < 1 or not eyes_to_mouth.any():
        raise BadImage("its landmarks coincide")
    # Lists differ on whose left the left eye is. Taken the wrong way round, the two directions would cancel.
    across = rightwards + math.copysign(1, eye_to_eye @ rightwards) * eye_to_eye
    across *= half_side / math.hypot(*across)
    down = np.array([-across[1], across[0]])
    centre = eyes + 0.1 * eyes_to_mouth
    return centre + np.array([-across - down, across - down, across + down, down - across])


def _points(landmarks: np.ndarray) -> np.ndarray:
    try:
        return np.asarray_chkfinite(landmarks, float).reshape(5, 2) + 0.5
    except (TypeError, ValueError):
        raise BadImage("its landmarks are not five finite points") from None


def _check_inside(centre: np.ndarray, picture: Picture) -> None:
    if (centre < 0).any() or (centre > picture.size).any():
        raise BadImage(f"its landmarks lie outside its {picture.size[0]}x{picture.size[1]} pixels")


def _back(corners: np.ndarray, size: int) -> Affine:
    across, down = (corners[1] - corners[0]) / size, (corners[3] - corners[0]) / size
    return tuple(np.column_stack([across, down, corners[0]]).ravel().tolist())


def _extended(pixels: np.ndarray, corners: np.ndarray, side: float) -> tuple[Image.Image, np.ndarray]:
    """An image that holds the whole square, and its corners there. What is added is a fading reflection."""
    size = np.array(pixels.shape[1::-1])
    overhangs = np.array([-corners.min(axis=0), corners.max(axis=0) - size])
    if overhangs.max() <= 0:
        return to_pillow(pixels), corners
    # The margin beyond the square is there for the blur and the warp to read.
    before, after = np.where(overhangs > 0, np.ceil(overhangs + 3 * _BLUR * side) + 2, 0).astype(int)
    image = to_pillow(np.pad(pixels, ((before[1], after[1]), (before[0], after[0]), (0, 0)), "reflect"))
    x, y = (_beyond_edges(*margins) / side for margins in zip(before, size, after, strict=True))
    beyond = np.maximum(x[None, :], y[:, None])
    blurred = image.filter(ImageFilter.GaussianBlur(_BLUR * side))
    median = Image.new(image.mode, image.size, tuple(ImageStat.Stat(to_pillow(pixels)).median))
    image = Image.composite(blurred, image, _mask(1 + beyond / _BLUR_INSIDE))
    return Image.composite(median, image, _mask(beyond / _FADE_OUTSIDE)), corners + before


def _beyond_edges(before: int, length: int, after: int) -> np.ndarray:
    """How far each pixel of a padded axis is past the nearer padded edge; negative inside the photo."""
    at = np.arange(-before, length + after, dtype=np.float32)
    nowhere = np.full_like(at, -np.inf)
    return np.maximum(-at if before else nowhere, at - (length - 1) if after else nowhere)


def _mask(weights: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(weights.clip(0, 1) * 255).astype(np.uint8))
