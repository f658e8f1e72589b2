import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from transforms.errors import SetupError
from transforms.recipe import Recipe

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        (" ", ""),
        (" center_crop() |\n resize( 256,256, 'lanczos')", "center_crop|resize(256)"),
        ("resize(height=2, width=3, filter=box)", "resize(3, 2, filter=box)"),
        ("pad(1, bottom=0, fill=[1, 2, 3])", "pad(1, bottom=0, fill=(1, 2, 3))"),
        ("letterbox(8, fill=0)|crop_ratio(1, .75)", "letterbox(8)|crop_ratio(1, 0.75)"),
        ("flip(p=0.5)|flip(vertical, p=1)|swap_rb(p=0.25)", "flip|flip(axis=vertical, p=1)|swap_rb(p=0.25)"),
        ("brightness(0.9)|contrast(2)|blur(2)", "brightness((0.1, 1.9))|contrast((0, 3))|blur((2, 2))"),
        (
            "affine(p=0.5, distribution=normal, rotate=5)",
            "affine(rotate=(-5, 5), distribution=normal, p=0.5)",
        ),
        ("rand_augment('rand-m2', face)", "rand_augment('rand-m2', family=face)"),
        ("min_size(9)|lsun(64)|flip", "min_size(9)|center_crop|resize(64)|flip"),
        ("crop(0, 0, 1, 1)|resize_pow2(nearest)", "crop(0, 0, 1, 1)|resize_pow2(filter=nearest)"),
    ],
)
def test_a_recipe_has_one_spelling_that_parses_back(text, canonical):
    recipe = Recipe.parse(text)
    assert str(recipe) == canonical
    assert {Recipe.parse(canonical), pickle.loads(pickle.dumps(recipe))} == {recipe}


def test_ops_with_the_same_arguments_still_differ():
    assert Recipe.parse("resize_short(8)") != Recipe.parse("resize_long(8)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("centre_crop", "Did you mean 'center_crop'"),
        ("greyscale", "Did you mean 'grayscale'"),
        ("resize(8, filtre=box)", "resize: Unknown argument 'filtre'. Did you mean 'filter'"),
        ("resize(8, filter=lanczos3)", "Did you mean 'lanczos'"),
        ("resize", "Its arguments are width, height, filter"),
        ("resize(8, box)", "height must be a whole number"),
        ("resize(0)", "from 1 to 65500, not 0"),
        ("resize(2.5)", "not 2.5"),
        ("resize(True)", "not True"),
        ("swap_rb(1)", "no arguments"),
        ("flip(p=50)", "flip: p must be a number from 0 to 1, not 50"),
        ("resize(8, p=often)", "p must be a number"),
        ("random_resize_crop(8)", "Did you mean 'random_resized_crop'"),
        ("ada_face", "Did you mean 'adaface'"),
        ("adaface(crops=1)", "adaface: Unknown argument 'crops'. Did you mean 'crop'"),
        ("lsun(0)", "lsun: resize: width must be"),
        ("keras_insightface(50)", "100 or more for RandAugment"),
        ("brightness(0.8, 1.2)", "a range as (low, high)"),
        ("brightness((1.2, 0.8))", "factor must be a number or (low, high)"),
        ("blur(())", "radius must be a number or (low, high)"),
        ("hue(0.6)", "from 0 to 0.5, not 0.6"),
        ("noise(1e999)", "not inf"),
        ("jpeg(50.5)", "whole number"),
        ("affine", "Give shift, rotate"),
        ("affine(rotate=5, fill=egde)", "Did you mean 'edge'"),
        ("contrast(0.1, per_channel=false)", "True or False"),
        ("blur(1, distribution=norml)", "Did you mean 'normal'"),
        ("rand_augment(rand-m9)", "in quotes"),
        ("rand_augment(rand-m9-mstd0.5)", "rand_augment('rand-m9-mstd0.5')"),
        ("rand_augment('rand-m9-std1')", "Cannot read 'std1'"),
        ("rand_augment('rand-p2')", "p must be a number from 0 to 1"),
        ("rand_augment('rand-n1.5')", "n must be a whole number"),
        ("center_crop|hue(0.1)|align_face(64)", "Put align_face(64) before center_crop"),
        ("flip|align_face(64)", "before flip"),
        ("pad(-1)", "not -1"),
        ("pad_square(fill=(1, 2))", "fill must be"),
        ("crop_ratio(0, 1)", "above 0"),
        ("resize(8", "Cannot read"),
        ("resize(8)||swap_rb", "Cannot read"),
        ("swap_rb, grayscale", "is not an op"),
        ("resize(**{})", "is not an op"),
        ("resize(len('abc'))", "An argument is a number"),
        pytest.param("|".join(["swap_rb"] * 5000), "recipe", id="endless"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(text, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        Recipe.parse(text)


@pytest.mark.parametrize(("side", "power"), [(112, 128), (181, 128), (182, 256), (362, 256), (363, 512)])
def test_the_nearest_power_of_two_is_nearest_by_ratio(side, power):
    assert Recipe.parse("resize_pow2").resolved([(side, side)]) == Recipe.parse(f"resize({power})")


@pytest.mark.parametrize(
    ("before", "resize"),
    [
        ("swap_rb", "256, 64"),
        ("center_crop", "64"),
        ("pad_square", "256"),
        ("min_size(100)", "1024"),
        ("center_crop(500)", "512"),
    ],
)
def test_the_survey_takes_the_median_after_earlier_ops(before, resize):
    recipe = Recipe.parse(f"{before}|resize_pow2")
    resolved = recipe.resolved([(10, 10), (250, 60), (1000, 900)])
    assert str(resolved) == f"{before}|resize({resize})"
    assert recipe.needs_survey and not resolved.needs_survey


def test_a_survey_that_leaves_nothing_is_refused():
    with pytest.raises(SetupError, match="no image"):
        Recipe.parse("min_size(99)|resize_pow2").resolved([(8, 8)])


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from transforms import Recipe; Recipe.parse('resize(8)|heavier')", {"numpy", "PIL", "apache_beam"}),
        ("import transforms.headers", {"numpy", "PIL", "apache_beam"}),
        ("import transforms.steps", {"apache_beam"}),
    ],
)
def test_imports_stay_light(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not absent & set(subprocess.check_output(command, text=True, cwd=ROOT).split())
