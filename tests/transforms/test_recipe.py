import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from transforms.errors import SetupError
from transforms.ops import OPS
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
        ("from transforms import Recipe; Recipe.parse('resize(8)')", {"numpy", "PIL", "apache_beam"}),
        ("import transforms.headers", {"numpy", "PIL", "apache_beam"}),
        ("import transforms.steps", {"apache_beam"}),
    ],
)
def test_imports_stay_light(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not absent & set(subprocess.check_output(command, text=True, cwd=ROOT).split())


def test_the_manual_has_every_op():
    manual = (ROOT / "docs" / "images.md").read_text()
    assert [name for name in OPS if not re.search(rf"\| `{name}[(`]", manual)] == []
