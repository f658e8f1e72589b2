"""Presets: named recipes. Each is a function from its arguments to the text of one."""

from __future__ import annotations

from collections.abc import Callable

from transforms.checks import check_integer, check_number, check_switch
from transforms.errors import SetupError

_NORMAL = "distribution=normal"


def keras_insightface(level: int = 2, size: int = 112, mask: float = 0) -> str:
    """Keras_insightface's `random_status`: levels 0 to 3, or 100 and up for RandAugment."""
    check_integer("level", level, 0, 2000)
    if 9 < level < 100:
        raise SetupError(f"level must be below 10, or 100 or more for RandAugment, not {level}.")
    check_number("mask", mask, 0, 1)
    resize, masked = f"resize({size!r}, filter=bilinear)", f"face_mask(p={mask})" if mask else ""
    if level >= 100:
        config = f"rand-m{level / 20:g}-p1" + ("-mmax100" if level > 200 else "")
        return _joined(resize, "flip", masked, f"rand_augment({config!r}, family=keras_insightface)")
    return _joined(
        masked,
        "flip",
        f"add_light({12.75 * level})" if level >= 1 else "",
        f"contrast({level / 10}, per_channel=True)|saturation({level / 10}, hsv=True)" if level >= 2 else "",
        # 100 of 112 pixels a side. As a share of the area, it leaves validation faces whole.
        f"random_resized_crop({size!r}, area=0.797, ratio=1)" if level >= 3 else resize,
    )


def face_transformer(size: int = 112) -> str:
    """The default of the face-transformer loader."""
    return f"{_slight_crop(size)}|color_jitter(0.1, 0.1, 0.1, 0.1)|erase((0.02, 0.1), p=0.5)"


def adaface(crop: float = 0.2, photometric: float = 0.2, low_res: float = 0.2) -> str:
    """AdaFace's augmenter, with the probability of each of its three steps."""
    for name, probability in (("crop", crop), ("photometric", photometric), ("low_res", low_res)):
        check_number(name, probability, 0, 1)
    return (
        f"blackout_crop(p={crop})|down_up((0.2, 1), p={low_res})|color_jitter(0.5, 0.5, 0.5, p={photometric})"
    )


def synthetic_face(size: int = 112) -> str:
    """The face-transformer loader's recipe for rendered faces."""
    return _joined(
        _slight_crop(size),
        "flip|jpeg((10, 99), p=0.05)|blur((0.1, 2), p=0.05)|down_up((0.45, 1), p=0.01)",
        "color_jitter(0.15, 0.3, 0.1, 0.1)|grayscale(p=0.01)",
    )


def light(crop: int | None = None, flip: bool = True) -> str:
    """The light scheme of data-aug-invariance: a flip, and a shift or else a crop of this size."""
    return _joined(_flip(flip), f"affine(shift=0.1, fill=edge, {_NORMAL})" if crop is None else _crop(crop))


def heavier(crop: int | None = None, flip: bool = True) -> str:
    """The heavier scheme of data-aug-invariance: light, with a warp, brightness and contrast."""
    shift = 0.1 if crop is None else 0
    return _joined(
        f"affine(shift={shift}, rotate=22.5, shear=8.59, zoom=0.15, stretch=True, fill=edge, {_NORMAL})",
        _flip(flip),
        f"add_light(63.75, {_NORMAL})|contrast(0.5, per_channel=True, {_NORMAL})",
        "" if crop is None else _crop(crop),
    )


def lsun(size: int = 256) -> str:
    """The middle square, as the StyleGAN tools take it from LSUN."""
    return f"center_crop|resize({size!r})"


def lsun_wide(width: int = 512, height: int = 384, exact: bool = False) -> str:
    """A wide middle part between black bars. Smaller images are filtered out."""
    check_switch("exact", exact)
    size = f"{width!r}, {height!r}"
    crop = f"crop_wide({size})" if exact else f"min_size({size})|crop_ratio({size})"
    return f"{crop}|resize({size})|pad_square"


def celeba() -> str:
    """The 128-pixel face of an aligned 178x218 CelebA image."""
    return "crop(25, 57, 128, 128)"


PRESETS: dict[str, Callable[..., str]] = {
    "keras_insightface": keras_insightface,
    "face_transformer": face_transformer,
    "adaface": adaface,
    "synthetic_face": synthetic_face,
    "light": light,
    "heavier": heavier,
    "lsun": lsun,
    "lsun_wide": lsun_wide,
    "celeba": celeba,
}


def _slight_crop(size: int) -> str:
    return f"random_resized_crop({size!r}, area=(0.9, 1))"


def _flip(wanted: bool) -> str:
    check_switch("flip", wanted)
    return "flip" if wanted else ""


def _crop(size: int) -> str:
    return f"random_crop({size!r}, {_NORMAL})"


def _joined(*parts: str) -> str:
    return "|".join(filter(None, parts))
