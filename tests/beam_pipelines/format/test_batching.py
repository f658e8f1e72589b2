from collections import Counter

import numpy as np
import pytest

from beam_pipelines.format.batching import partial_fc_batches, pk_batches


def most_batches(labels, classes, images):
    """Always taking from the fullest classes gives the most."""
    groups, count = [size // images for label, size in Counter(labels).items() if label >= 0], 0
    while len(groups := sorted(filter(None, groups), reverse=True)) >= classes:
        groups, count = [size - (place < classes) for place, size in enumerate(groups)], count + 1
    return count


@pytest.mark.parametrize("seed", range(40))
def test_pk_batches_are_valid_and_as_many_as_possible(seed):
    random = np.random.default_rng(seed)
    labels = random.geometric(0.2, random.integers(0, 400)) - 2
    classes, images = random.integers(1, 6, 2).tolist()
    batches = pk_batches(labels, classes, images, seed)
    assert len(batches) == most_batches(labels.tolist(), classes, images)
    assert len(set(batches.ravel())) == batches.size
    for batch in labels[batches].reshape(-1, classes, images):
        assert (batch == batch[:, :1]).all() and len(set(batch[:, 0])) == classes and batch.min() >= 0


def test_a_class_meets_many_others_and_the_seed_decides_which():
    labels = np.repeat(np.arange(100), 40)
    batches = pk_batches(labels, 4, 2, 0)
    assert len({label for batch in labels[batches] if 0 in batch for label in batch}) > 25
    assert (batches == pk_batches(labels, 4, 2, 0)).all() and (batches != pk_batches(labels, 4, 2, 1)).any()


def test_partial_fc_ranges_take_turns_while_they_last():
    labels = np.array([0, 1, 2, 3] * 2 + [4, 7] * 2 + [9] * 5 + [-1] * 2)
    batches = partial_fc_batches(labels, 10, 3, 2, 0)
    assert (labels[batches] // 4).tolist() == [[turn] * 2 for turn in (0, 1, 2, 0, 1, 2, 0, 0)]
    assert len(set(batches.ravel())) == 16


def test_batches_larger_than_any_array_are_none():
    labels = np.arange(8) % 2
    assert len(pk_batches(labels, 10**12, 10**12, 0)) == len(partial_fc_batches(labels, 2, 1, 10**30, 0)) == 0
