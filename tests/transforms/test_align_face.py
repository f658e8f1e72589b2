import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.transforms.images import augmented, convert, difference, exif, on_white, photo, psnr, saved
from transforms import Crop, Sample
from transforms.channels import to_pillow

# The eyes are 40 apart and 40 above the mouth, so the square is 160 a side, about a point 4 below the eyes.
FACE = np.array([[-20, -4], [20, -4], [0, 16], [-15, 36], [15, 36]], float)


def landmarks(centre, scale=1.0, degrees=0):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return FACE @ np.array([[cos, sin], [-sin, cos]]) * scale + centre - 0.5


def test_an_upright_face_is_a_plain_crop_whichever_eye_comes_first():
    image, points = photo(300, 260), landmarks((140, 120))
    for order in ([0, 1, 2, 3, 4], [1, 0, 2, 4, 3]):
        result = augmented(image, "align_face(160)", landmarks=points[order])
        assert difference(result, image.crop((60, 40, 220, 200))).max() <= 1


def test_a_long_face_takes_its_size_from_the_mouth():
    image = photo(300, 260)
    points = np.array([[140, 100], [160, 100], [150, 120], [140, 150], [160, 150]]) - 0.5
    result = augmented(image, "align_face(180)", landmarks=points)
    assert difference(result, image.crop((60, 15, 240, 195))).max() <= 1


@pytest.mark.parametrize(("scale", "degrees"), [(1, 30), (0.6, -100), (7, 170)])
def test_the_eyes_and_mouth_land_in_the_same_place(scale, degrees):
    side = int(240 * scale)
    points = landmarks((side / 2, side / 2), scale, degrees)
    x, y = np.meshgrid(np.arange(side), np.arange(side))
    spots = [np.exp(-((x - a) ** 2 + (y - b) ** 2) / (4 * scale) ** 2) for a, b in points[[0, 1, 4]]]
    data = saved(Image.fromarray((np.dstack(spots) * 255).astype(np.uint8)), quality=100, subsampling=0)
    result = augmented(data, "align_face(80)", landmarks=points).clip(20) - 20
    centres = [
        np.average(np.argwhere(spot >= 0), 0, spot.ravel())[::-1] for spot in result.transpose(2, 0, 1)
    ]
    assert np.abs(np.array(centres) + 0.5 - [[30, 38], [50, 38], [47.5, 58]]).max() < 0.15


def test_fine_detail_is_averaged_away():
    stripes = np.tile(np.array([0, 255], np.uint8), (400, 200))
    result = augmented(stripes, "align_face(37)", landmarks=landmarks((200, 200), 1.3, 20))
    assert np.abs(result - 127.5).max() < 6


def test_landmarks_are_in_pixels_of_the_upright_image():
    data, points = saved(photo(260, 300), "PNG", exif=exif(6)), landmarks((140, 120))
    expected = photo(260, 300).rotate(-90, expand=True).crop((60, 40, 220, 200))
    assert difference(augmented(data, "align_face(160)", landmarks=points), expected).max() <= 1


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_beyond_the_photo_a_reflection_fades_to_the_median(mode):
    image = photo(116, 200, mode)
    result = augmented(image, "align_face(160)", landmarks=landmarks((20, 100)))
    # Colours are resampled weighted by alpha, so they are compared as they show.
    inside = on_white(to_pillow(result[:, 80:]))
    assert difference(np.asarray(inside), on_white(image.crop((20, 20, 100, 180)))).max() <= 2
    median = np.median(np.atleast_3d(image)[4:196], axis=(0, 1))
    assert np.abs(result[:, :10] - median).max() <= 2
    assert psnr(result[:, 55:60], ImageOps.mirror(image.crop((1, 20, 6, 180)))) > 22


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (np.full((5, 2), np.nan), "not five finite points"),
        (np.zeros((68, 2)), "not five finite points"),
        (np.zeros((5, 2)), "coincide"),
        (landmarks((500, 20)), "outside its 96x64 pixels"),
    ],
)
def test_landmarks_that_give_no_face_make_a_reject(points, reason):
    drop = convert(Sample("key", saved(photo()), landmarks=points), "align_face(32)").drop
    assert drop.rejected and reason in drop.reason


@pytest.mark.parametrize("blank", [None, [], [""] * 10, [None] * 10, np.full((5, 2), np.nan), np.zeros(10)])
def test_a_sample_without_landmarks_is_one_reject(blank):
    drop = convert(Sample("key", saved(photo()), landmarks=blank), "align_face(32)").drop
    assert drop.rejected and "landmarks" in drop.reason


def test_landmarks_outlive_a_change_of_colour_but_not_a_crop():
    sample = Sample.from_pixels("key", np.asarray(photo()), landmarks=landmarks((40, 30), 0.2))
    assert convert(sample, "min_size(8)|swap_rb|align_face(32)").width == 32
    (cropped,) = Crop().process(sample)
    assert "no landmarks" in convert(cropped, "align_face(32)").drop.reason


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [112, 128, 224])
def test_align_arcface_gives_what_insightface_gives(size, corpus):
    from insightface.utils.face_align import norm_crop

    random, scores = np.random.default_rng(size), []
    for path in sorted((corpus / "clothing").glob("*/*.jpg"))[::6]:
        pixels = np.asarray(Image.open(path).convert("RGB"))
        # Faces near an edge, and large ones, reach beyond the photo.
        centre = random.uniform(0.1, 0.9, 2) * pixels.shape[1::-1]
        points = landmarks(centre, random.uniform(0.3, 5), random.uniform(-60, 60)) + random.normal(
            0, 1, (5, 2)
        )
        ours = augmented(pixels, f"align_arcface({size})", landmarks=points)
        scores.append(psnr(ours, norm_crop(pixels, points, size)))
    assert min(scores) >= 45


def test_a_face_that_lies_on_arcfaces_template_is_a_plain_crop_whichever_eye_comes_first():
    image = photo(300, 260)
    template = [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
    for order in ([0, 1, 2, 3, 4], [1, 0, 2, 4, 3]):
        points = np.add(template, (200, 40))[order]
        result = augmented(image, "align_arcface", landmarks=points)
        assert difference(result, image.crop((200, 40, 312, 152))).max() <= 1
        wider = augmented(image, "align_arcface(128)", landmarks=points)
        assert difference(wider, image.crop((192, 40, 320, 168))).max() <= 1


@pytest.mark.parametrize("points", [None, np.zeros((5, 2)), np.full((5, 2), np.nan), landmarks((900, 20))])
def test_align_arcface_rejects_what_is_no_face(points):
    sample = Sample.from_pixels("a", np.asarray(photo()), landmarks=points)
    assert "landmarks" in convert(sample, "align_arcface").drop.reason
