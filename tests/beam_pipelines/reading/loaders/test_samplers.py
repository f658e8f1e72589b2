from collections import Counter

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from beam_pipelines.reading.loaders import mining
from beam_pipelines.reading.pair_masks import pair_masks
from beam_pipelines.reading.records import Membership
from beam_pipelines.reading.samplers import (
    ContrastivePairs,
    HardTriplets,
    PartialFCBatches,
    PKBatches,
    ViewBatches,
)
from tests.beam_pipelines.reading.loaders.data import (
    annotated_dataset,
    pictures,
    pixels_of,
    vector_of,
    write_dataset,
)


def brute_force_triplets(vectors, labels, images):
    def cosine(a, b):
        return vectors[a] @ vectors[b] / np.linalg.norm(vectors[a]) / np.linalg.norm(vectors[b])

    everyone, found = range(len(labels)), set()
    for a in everyone:
        friends = [(cosine(a, b), b) for b in everyone if labels[a] == labels[b] and images[a] != images[b]]
        strangers = [(cosine(a, b), b) for b in everyone if labels[a] != labels[b]]
        if friends:
            found.add((a, min(friends)[1], max(strangers)[1]))
    return found


@pytest.fixture
def columns():
    """Two views of each of 31 images, of which the last is alone in its class."""
    images = np.random.default_rng(0).permutation(62) // 2
    return Membership(np.where(images == 30, 9, images % 4), images)


def test_pk_batches_across_ranks(framework, dataset):
    settings = {"sampler": PKBatches(k=3), "batch_size": 6, "fields": ("label", "key"), "world_size": 2}
    shares = [framework.batches(dataset, rank=rank, **settings) for rank in range(2)]
    assert list(map(len, shares)) == [3, 3]  # Five classes give three groups each: seven batches.
    for labels, _ in shares[0] + shares[1]:
        assert labels.tolist() == [labels[0]] * 3 + [labels[3]] * 3 and labels[0] != labels[3]
    assert len({key for _, keys in shares[0] + shares[1] for key in keys}) == 36


def test_partial_fc_ranks_are_in_the_same_range_at_each_step(framework, tmp_path):
    dataset = annotated_dataset(tmp_path)
    settings = {"batch_size": 3, "fields": ("key", "label", "range"), "one_hot": True, "world_size": 2}
    seen = []
    for rank in range(2):
        batches = framework.batches(dataset, sampler=PartialFCBatches(2), rank=rank, **settings)
        assert [ranges.tolist() for *_, ranges in batches] == [[0] * 3, [1] * 3] * 2
        for keys, labels, ranges in batches:
            assert labels.shape == (3, 2)
            np.testing.assert_array_equal(ranges * 2 + labels.argmax(axis=1), keys.astype(int) % 4)
            seen += keys.tolist()
    assert len(set(seen)) == 24


def test_pairs_come_with_their_flag(framework, tmp_path):
    fields = "image", "key", "same"
    ((images, keys, same),) = framework.batches(
        annotated_dataset(tmp_path), sampler=ContrastivePairs(), fields=fields
    )
    np.testing.assert_array_equal(images, [list(map(pixels_of, pair)) for pair in keys])
    first, second = keys.astype(int).T
    assert sorted(first) == list(range(24))
    assert same.tolist() == (first % 4 == second % 4).tolist()


def test_a_partner_is_any_other_image_by_a_fair_coin(columns):
    pairs = np.concatenate([mining.contrastive_pairs(columns, seed) for seed in range(200)])
    labels, images = columns.labels[pairs], columns.images[pairs]
    same = labels[:, 0] == labels[:, 1]
    assert same[labels[:, 0] != 9].mean() == pytest.approx(0.5, abs=0.02)
    assert (images[:, 0] != images[:, 1]).all()
    assert set(pairs[same, 1]) == set(np.flatnonzero(columns.labels != 9))
    assert set(pairs[~same, 1]) == set(range(62))


def test_mining_in_blocks_finds_what_brute_force_does(columns, monkeypatch):
    monkeypatch.setattr(mining, "ANCHORS", 7)
    monkeypatch.setattr(mining, "CANDIDATES", 5)
    vectors, asked = np.random.default_rng(1).normal(size=(62, 6)), []
    found = mining.hard_triplets(lambda rows: asked.append(len(rows)) or vectors[rows], columns, None, 0)
    assert set(map(tuple, found.tolist())) == brute_force_triplets(vectors, *columns)
    assert max(asked) == 7


def test_mining_among_few_candidates_still_gives_every_anchor_a_true_triplet(columns):
    vectors = np.random.default_rng(1).normal(size=(62, 6))
    found = mining.hard_triplets(vectors.__getitem__, columns, 1, 0)
    (anchor, positive, negative), images = columns.labels[found].T, columns.images[found]
    assert len(found) == 60 and (anchor == positive).all() and (anchor != negative).all()
    assert (images[:, 0] != images[:, 1]).all()


@pytest.mark.parametrize("given", [False, True])
def test_triplets_from_stored_or_given_embeddings(framework, tmp_path, given):
    dataset = annotated_dataset(tmp_path)
    vectors = np.stack([vector_of(number + 100 * given) for number in range(24)])
    sampler = HardTriplets(vectors[[int(record.key) for record in dataset]] if given else None)
    keys = np.concatenate(framework.batches(dataset, sampler=sampler, fields="key", batch_size=10))
    expected = brute_force_triplets(vectors, np.arange(24) % 4, range(24))
    assert sorted(map(tuple, keys.astype(int).tolist())) == sorted(expected)


@pytest.mark.parametrize(("flags", "fold"), [({}, {"fold": 1, "folds": 3}), ({"folds": 3}, {"fold": 1})])
def test_given_embeddings_follow_an_unshuffled_pass_over_the_same_folds(framework, tmp_path, flags, fold):
    dataset = annotated_dataset(tmp_path, **flags)
    numbers = np.concatenate(framework.batches(dataset, fields="key", shuffle=False, **fold)).astype(int)
    vectors = np.stack([vector_of(number + 100) for number in numbers])
    keys = np.concatenate(framework.batches(dataset, sampler=HardTriplets(vectors), fields="key", **fold))
    expected = numbers[np.array(list(brute_force_triplets(vectors, numbers % 4, range(16))))]
    assert sorted(keys.astype(int).tolist()) == sorted(expected.tolist())


def test_a_batch_of_views_and_its_masks(framework, tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, pictures({"a": 2, "b": 1}), views=2, ops="flip"))
    fields = "key", "label", "view"
    ((keys, labels, views),) = framework.batches(dataset, sampler=ViewBatches(), batch_size=6, fields=fields)
    assert Counter(views.tolist()) == {0: 3, 1: 3}
    masks = pair_masks(keys, labels)
    assert np.argwhere(masks.same_image).tolist() == [[0, 1], [2, 3], [4, 5]]
    assert masks.same_class.sum() == 6 + 1


def test_masks_mark_each_pair_once():
    masks = pair_masks(["x", "y", "x", "z"], np.eye(2)[[0, 1, 0, 0]])
    assert np.argwhere(masks.same_image).tolist() == [[0, 2]]
    assert np.argwhere(masks.same_class).tolist() == [[0, 2], [0, 3], [2, 3]]


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (PKBatches(5), "Use a multiple"),
        (PKBatches(4), "no whole batch"),
        (ViewBatches(), "--views"),
        (HardTriplets(), "--teacher"),
        (HardTriplets(np.zeros((3, 2))), "a row for each record"),
    ],
)
def test_a_sampler_that_does_not_fit_says_why(framework, dataset, sampler, message):
    with pytest.raises(UsageError, match=message):
        framework.loader(dataset, sampler=sampler)
