import pickle

import numpy as np
import pytest

from tests.transforms.images import augmented, photo, saved, views_of
from tests.transforms.test_dofns import assert_pipeline_gives
from transforms import Augment, Decode, Encode, Recipe, Sample, picture
from transforms.decoding import Decoding
from transforms.encoding import Encoding
from transforms.errors import SetupError
from transforms.formats import jpeg
from transforms.steps import image_steps, run_steps

JPEG = saved(photo())


def steps(ops="noise(9)", **settings):
    return image_steps(Recipe.parse(ops), Decoding(), Encoding(), **settings)


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.mark.parametrize(
    ("views", "sample", "expected"),
    [
        (3, Sample("key", JPEG, positions=(9, 2, 5)), [(0, (9,)), (1, (2,)), (2, (5,))]),
        (3, Sample("key", JPEG, positions=(4,), training=False, view=7), [(0, (4,))]),
        (3, Sample("key", b"", positions=(9, 2, 5)), [(None, (9, 2, 5))]),
        (1, Sample("key", JPEG, positions=(4,), view=7), [(7, (4,))]),
        (1, Sample("key", JPEG), [(None, ())]),
    ],
)
def test_each_view_gets_its_number_and_its_position(views, sample, expected):
    assert [(view.view, view.positions) for view in run_steps(steps(views=views), sample)] == expected


def test_views_that_the_plan_does_not_expect_are_refused():
    with pytest.raises(SetupError, match="makes 3 views, but the job plans for 2"):
        run_steps(steps(views=3), Sample("key", JPEG, positions=(0, 1)))


def test_a_clean_view_is_the_validation_image_and_leaves_the_others_as_they_were():
    ops = "random_crop(40)|noise(9)"
    clean, *others = views_of(JPEG, ops, 3, clean_view=True)
    assert np.array_equal(clean, augmented(JPEG, "center_crop(40)"))
    assert np.array_equal(others, views_of(JPEG, ops, 3)[1:])


def test_a_clean_view_that_no_op_touches_keeps_its_bytes():
    views = run_steps(steps(views=2, clean_view=True), Sample("key", JPEG))
    assert [view.data == JPEG for view in views] == [True, False]


@pytest.mark.parametrize("ops", ["random_resized_crop(20)", "flip|resize(32)", "resize(32)"])
def test_all_views_share_one_decoding(monkeypatch, ops):
    decodings = calls_of(monkeypatch, jpeg, "decode")
    assert len(views_of(saved(photo(640, 480)), ops, 12, clean_view=True)) == 12
    assert len(decodings) == 1


def test_ops_before_the_first_random_one_run_once(monkeypatch):
    resamplings = calls_of(monkeypatch, picture, "resample")
    views_of(photo(), "resize(48)|random_crop(40)|resize(20)", 5)
    assert [arguments[1] for arguments in resamplings] == [(48, 48), *[(20, 20)] * 5]


def test_pickling_between_steps_changes_no_view():
    sample, chain = Sample("key", saved(photo(640, 480))), steps("random_resized_crop(32)|hue(0.2)", views=6)
    samples = [sample]
    for step in pickle.loads(pickle.dumps(chain)):
        samples = [view for each in samples for view in run_steps([step], pickle.loads(pickle.dumps(each)))]
    assert [view.data for view in samples] == [view.data for view in run_steps(chain, sample)]


def test_the_augment_dofn_fans_out_in_a_pipeline():
    pixels = np.asarray(photo())
    same, mirrored = pixels.tobytes(), pixels[:, ::-1].tobytes()
    augment = Augment("flip(p=1)", views=2, clean_view=True)
    assert_pipeline_gives(
        [("Decode", Decode()), ("Augment", augment), ("Encode", Encode("raw"))],
        [Sample.from_pixels("a", pixels), Sample.from_pixels("b", pixels, training=False), Sample("c", b"")],
        lambda sample: (sample.key, sample.view, sample.data),
        [("a", 0, same), ("a", 1, mirrored), ("b", 0, same), ("c", None, None)],
    )


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("flop", {}, "Did you mean 'flip'"),
        (["flip"], {}, "takes a recipe"),
        ("flip", {"views": 0}, "views must be"),
        ("flip", {"clean_view": True}, "no augmented view"),
    ],
)
def test_augment_checks_its_arguments_at_once(recipe, settings, message):
    with pytest.raises(SetupError, match=message):
        Augment(recipe, **settings)
