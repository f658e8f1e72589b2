import pickle

import numpy as np

from transforms.augmenter import Augmenter
from transforms.sample import Sample

SAMPLE = Sample.from_pixels("a", np.random.default_rng(0).integers(0, 256, (60, 60, 3), np.uint8))


def test_draws_depend_on_seed_epoch_key_and_view_and_nothing_else():
    def drawn(sample=SAMPLE, seed=0, epoch=0):
        augmenter = pickle.loads(pickle.dumps(Augmenter("random_crop(8)", seed=seed, views=2)))
        views = augmenter(sample, epoch)
        assert [view.key for view in views] == [sample.key] * 2
        return [view.pixels.tobytes() for view in views]

    others = drawn(seed=1) + drawn(epoch=1) + drawn(SAMPLE.replace(key="b")) + drawn(SAMPLE.replace(view=1))
    assert drawn() == drawn()
    assert len({*drawn(), *others}) == 10


def test_a_bad_image_is_dropped():
    assert Augmenter("flip")(Sample("a", b"text"))[0].drop.rejected
