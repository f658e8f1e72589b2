"""Records that a conversion put together: verification pairs, stored batches and adjacent views."""

import itertools
import pickle

import pytest

from beam_pipelines import UsageError, ViewBatches, open_dataset
from tests.beam_pipelines.layouts.datasets import write
from tests.beam_pipelines.reading.loaders.data import pictures, write_dataset
from tests.inputs import image_bytes

PAIRS = [(number, number + 1) for number in range(0, 22, 2)]


def write_pairs(root, **flags):
    images = [image_bytes(number, (8, 8), "JPEG") for number in range(22)]
    (root / "lfw.bin").write_bytes(pickle.dumps((images, [number % 3 == 0 for number in range(11)])))
    return write(root / "lfw.bin", root / "out", "default", num_shards=2, **flags)


def pairs_in(batches):
    return [pair for keys in batches for pair in zip(map(int, keys[::2]), map(int, keys[1::2]), strict=True)]


@pytest.mark.parametrize("flags", [{}, {"order": "shuffle", "no_labels": True}])
def test_pairs_are_shuffled_whole(framework, tmp_path, flags):
    dataset = open_dataset(write_pairs(tmp_path, **flags))
    found = pairs_in(framework.batches(dataset, fields="key", batch_size=4))
    assert sorted(found) == PAIRS and found != pairs_in([[record.key for record in dataset]])


@pytest.mark.parametrize("shuffle", [True, False])
def test_ranks_and_folds_share_out_whole_pairs(framework, tmp_path, shuffle):
    dataset, settings = open_dataset(write_pairs(tmp_path)), {"fields": "key", "shuffle": shuffle}
    ranks = [framework.batches(dataset, batch_size=4, rank=rank, world_size=2, **settings) for rank in (0, 1)]
    folds = [framework.batches(dataset, fold=fold, folds=3, held_out=True, **settings) for fold in range(3)]
    for shares in (ranks, folds):
        assert sorted(pairs_in(itertools.chain(*shares))) == PAIRS


def test_an_odd_batch_takes_pairs_only_in_stored_order(framework, tmp_path):
    dataset = open_dataset(write_pairs(tmp_path))
    with pytest.raises(UsageError, match="would part the pairs"):
        framework.loader(dataset, batch_size=3)
    batches = framework.batches(dataset, fields="key", batch_size=3, shuffle=False)
    assert [int(key) for keys in batches for key in keys] == list(range(22))


def test_pairs_stay_pairs_when_converted_again(tmp_path):
    again = write(write_pairs(tmp_path, no_labels=True), tmp_path / "again", "default", order="shuffle")
    dataset = open_dataset(again)
    found = pairs_in([[record.key for record in dataset]])
    assert dataset.manifest.paired and found != sorted(found) == PAIRS


def test_folders_called_same_and_different_are_no_pairs(tmp_path):
    first = write_dataset(tmp_path, pictures({"different": 3, "same": 3}))
    manifest = open_dataset(write(first, tmp_path / "again", "default", order=None)).manifest
    assert (manifest.paired, manifest.order) == (False, "shuffle")


def test_the_jobs_channels_are_the_loaders(framework, tmp_path):
    folder = write_dataset(tmp_path, pictures({"a": 2}), channels=1)
    assert framework.whole(open_dataset(folder), fields="image").shape == (2, 6, 8, 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"order": "pk", "classes_per_batch": 2, "images_per_class": 2}, "--order pk"),
        ({"views": 2, "ops": "flip", "view_order": "adjacent"}, "--view_order adjacent"),
    ],
)
def test_shuffling_a_stored_order_unasked_is_refused(framework, tmp_path, flags, cause):
    images = pictures({"train/a": 4, "train/b": 4, "val/a": 4})
    dataset = open_dataset(write_dataset(tmp_path, images, **flags))
    with pytest.raises(UsageError, match=cause):
        framework.loader(dataset)
    framework.loader(dataset, shuffle=True)
    framework.loader(dataset, shuffle=False)
    framework.loader(open_dataset(dataset.path, "val"))
    if "views" in flags:
        framework.loader(dataset, sampler=ViewBatches(), batch_size=4)
