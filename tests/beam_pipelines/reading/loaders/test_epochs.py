"""Which samples come when."""

import itertools
import shutil
import subprocess
import sys
from collections import Counter

import fsspec
import numpy as np
import pytest

from beam_pipelines import DamageError, UsageError, open_dataset
from beam_pipelines.reading.loaders.loader import Loader
from beam_pipelines.reading.loaders.ranks import batch_sizes
from beam_pipelines.reading.loaders.settings import LoaderSettings
from tests.beam_pipelines.reading.loaders.data import pictures, write_dataset


def keys_of(batches):
    return [key for batch in batches for key in batch]


def stored_keys(dataset):
    return [record.key for record in dataset]


def scheduled(dataset, epoch=0, workers=1, **settings):
    """The keys of each batch of one rank, without a framework."""
    schedule = Loader(dataset._records, LoaderSettings(**settings), None).schedule
    steps = sorted(
        (step, [record.key for record in records])
        for worker in range(workers)
        for step, records in schedule.read(epoch, worker, workers)
    )
    assert [step for step, _ in steps] == list(range(len(schedule.sizes)))
    return [keys for _, keys in steps]


@pytest.fixture
def remote(folder):
    """The same dataset where TensorFlow cannot open it."""
    memory = fsspec.filesystem("memory")
    memory.put(str(folder), "/loaders/out", recursive=True)
    yield open_dataset("memory://loaders/out")
    memory.rm("/loaders", recursive=True)


@pytest.fixture
def unseekable(folder):
    dataset = open_dataset(folder)
    dataset._records.seekable = False
    return dataset


@pytest.mark.parametrize(
    ("count", "remainder", "expected"),
    [
        (29, "keep", [[4, 4, 2], [4, 4, 2], [4, 4, 1]]),
        (25, "keep", [[4, 4, 1], [4, 2, 2], [4, 2, 2]]),
        (29, "drop", [[4, 4]] * 3),
        (29, "repeat", [[4, 4, 4]] * 3),
        (1, "repeat", [[4]] * 3),
    ],
)
def test_the_remainder(count, remainder, expected):
    settings = LoaderSettings(batch_size=4, world_size=3, remainder=remainder)
    assert batch_sizes(count, settings).tolist() == expected


def test_no_sample_is_lost_and_no_batch_is_empty_or_too_large():
    for count, size, ranks in itertools.product(range(1, 60), range(1, 6), range(1, 6)):
        settings = LoaderSettings(batch_size=size, world_size=ranks)
        if count < ranks or (size == 1 and count % ranks):
            with pytest.raises(UsageError, match="remainder='repeat'"):
                batch_sizes(count, settings)
        else:
            sizes = batch_sizes(count, settings)
            assert sizes.sum() == count and sizes.min() >= 1 and sizes.max() <= size


@pytest.mark.parametrize("place", ["dataset", "remote", "unseekable"])
@pytest.mark.parametrize("order", [{"shuffle_buffer": 8}, {"shuffle_buffer": None}, {"shuffle": False}])
def test_ranks_and_workers_share_every_sample_once(request, place, order):
    dataset = request.getfixturevalue(place)
    for ranks, workers in ((1, 1), (4, 2), (2, 9)):
        shares = [
            scheduled(dataset, 1, workers, batch_size=4, rank=rank, world_size=ranks, **order)
            for rank in range(ranks)
        ]
        keys = keys_of(itertools.chain(*shares))
        assert sorted(keys) == sorted(stored_keys(dataset))
        assert (keys == stored_keys(dataset)) == ("shuffle" in order)
        assert len(set(map(len, shares))) == 1


def test_a_shard_that_cannot_seek_is_read_once_an_epoch(unseekable, monkeypatch):
    reader, opened = type(unseekable._records.readers[0]), []
    read = reader.read
    monkeypatch.setattr(reader, "read", lambda *details: opened.append(details) or read(*details))
    scheduled(unseekable, batch_size=2, shuffle_buffer=4)
    assert len(opened) <= 4  # The epoch starts, and so ends, inside one of the three.


@pytest.mark.parametrize(("shards", "header"), [(1, "first"), (4, "separate")])
def test_each_loader_gives_ranks_equal_steps_and_every_sample_once(framework, tmp_path, shards, header):
    dataset = open_dataset(write_dataset(tmp_path, pictures({"a": 25}), num_shards=shards, header=header))
    settings = {"fields": "key", "batch_size": 4, "world_size": 3}
    shares = [framework.batches(dataset, rank=rank, **settings) for rank in range(3)]
    assert [list(map(len, share)) for share in shares] == [[4, 4, 1], [4, 2, 2], [4, 2, 2]]
    assert sorted(keys_of(itertools.chain(*shares))) == sorted(stored_keys(dataset))


@pytest.mark.parametrize("place", ["dataset", "remote"])
def test_each_pass_is_a_new_order_that_seed_and_epoch_repeat(framework, request, place):
    dataset = request.getfixturevalue(place)
    loader = framework.loader(dataset, fields="key", batch_size=8, seed=3)
    first, second = keys_of(framework.epoch(loader)), keys_of(framework.epoch(loader))
    assert first != second and sorted(first) == sorted(second) == sorted(stored_keys(dataset))
    assert keys_of(framework.batches(dataset, fields="key", batch_size=8, seed=3, epoch=1)) == second
    assert keys_of(framework.batches(dataset, fields="key", batch_size=8, seed=4)) != first


@pytest.mark.parametrize("place", ["dataset", "remote"])
def test_a_pass_resumes_at_any_step(framework, request, place):
    dataset = request.getfixturevalue(place)
    settings = {"fields": "key", "batch_size": 8, "shuffle_buffer": 24, "epoch": 2}
    whole = framework.loader(dataset, **settings)
    this, following = framework.epoch(whole), framework.epoch(whole)
    resumed = framework.loader(dataset, step=4, **settings)
    assert keys_of(framework.epoch(resumed)) == keys_of(this[4:])
    if framework.name == "tf":
        assert len(resumed) == 3
        with pytest.raises(Exception, match="Make another with epoch=3"):
            framework.epoch(resumed)
    else:
        assert keys_of(framework.epoch(resumed)) == keys_of(following)


@pytest.mark.parametrize("place", ["dataset", "remote", "unseekable"])
def test_workers_resume_with_the_batch_that_would_have_been_collected_next(request, place):
    settings = LoaderSettings(batch_size=4, shuffle_buffer=8)
    schedule = Loader(request.getfixturevalue(place)._records, settings, None).schedule

    def collected(workers, done):
        # One after the other, because the files of `memory://` have one position for all their readers.
        turns = itertools.zip_longest(*(list(schedule.read(0, n, workers, done)) for n in range(workers)))
        return [[record.key for record in batch[1]] for turn in turns for batch in turn if batch]

    for workers in (3, 5):
        whole = collected(workers, 0)
        assert all(collected(workers, done) == whole[done:] for done in range(14))


def test_dropping_and_repeating_fill_every_batch(framework, dataset):
    loader = framework.loader(dataset, fields="key", batch_size=8, remainder="drop")
    epochs = [set(keys_of(framework.epoch(loader))) for _ in range(3)]
    assert list(map(len, epochs)) == [48] * 3 and len(set.union(*epochs)) == 50
    repeated = Counter(keys_of(framework.batches(dataset, fields="key", batch_size=8, remainder="repeat")))
    assert Counter(repeated.values()) == {1: 44, 2: 6}


def test_records_stored_class_by_class_are_mixed_whatever_the_buffer(framework, tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, pictures({"a": 40, "b": 40}), order="source"))
    batches = framework.batches(dataset, fields="label", batch_size=20, shuffle_buffer=1)
    assert all(set(labels) == {0, 1} for labels in batches)


def test_tensorflow_reads_local_shards_itself(tf, dataset, monkeypatch):
    expected = stored_keys(dataset)
    batches = dataset.tf_dataset(fields="key", batch_size=25, shuffle=False)
    monkeypatch.setattr(type(dataset._records.readers[0]), "record", None)
    assert [key.decode() for key in keys_of(batches.as_numpy_iterator())] == expected
    assert batches.element_spec.shape == [25]


def test_tensorflows_global_seed_does_not_change_the_order(tf, dataset):
    expected = keys_of(dataset.tf_dataset(fields="key").as_numpy_iterator())
    tf.random.set_seed(5)
    try:
        assert keys_of(dataset.tf_dataset(fields="key").as_numpy_iterator()) == expected
    finally:
        tf.random.set_seed(None)


def test_a_stream_raises_damage(folder, tmp_path):
    dataset = open_dataset(shutil.copytree(folder, tmp_path / "copy"))
    with open(dataset.files[1], "r+b") as shard:
        shard.truncate(100)
    with pytest.raises(DamageError, match="train-00001"):
        dataset.statistics(None)


@pytest.mark.frameworks
def test_torch_workers_advance_the_epoch_together_without_tensorflow_or_beam(folder):
    program = """if True:
        import sys
        from torch.utils.data import DataLoader
        from beam_pipelines import open_dataset

        def batches():
            return open_dataset(sys.argv[1]).torch_dataset(fields="key", batch_size=8)

        alone, shared = batches(), batches()
        expected = [list(alone) for _ in range(6)]
        fresh = DataLoader(shared, batch_size=None, num_workers=4)
        lasting = DataLoader(shared, batch_size=None, num_workers=2, persistent_workers=True)
        assert len(fresh) == 7
        assert [list(loader) for loader in (fresh, fresh, lasting, shared)] == expected[:4]
        next(iter(lasting))
        assert list(lasting) == expected[5]
        shared.set_epoch(1)
        assert list(lasting) == expected[1] != expected[0]
        shared.set_epoch(1, step=3)
        assert [list(lasting), list(lasting)] == [expected[1][3:], expected[2]]
        print({"beam_pipelines_transforms", "apache_beam", "transforms", "tensorflow"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True) == "set()\n"


def test_keras_trains_on_the_same_epochs_under_a_strategy_and_resumes_in_them(tf, folder):
    program = """if True:
        import sys
        import keras
        import tensorflow as tf
        from beam_pipelines import open_dataset

        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

        class Seen(keras.Model):
            def call(self, keys):
                return tf.zeros([tf.shape(keys)[0], 1])

            def train_step(self, data):
                tf.numpy_function(lambda keys: seen.extend(keys.tolist()), [data[0]], [])
                return {}

        def batches(**settings):
            keys = open_dataset(sys.argv[1]).tf_dataset(fields="key", batch_size=10, **settings)
            numbers = keys.map(lambda each: tf.strings.to_hash_bucket_fast(each, 2**60))
            return numbers.map(lambda each: (each, tf.zeros([10, 1])))

        def sets(rows):
            return [set(rows[start : start + 10]) for start in range(0, len(rows), 10)]

        for settings, epochs in (({}, 3), ({"step": 4}, 1), ({"step": 2, "shuffle_buffer": None}, 1)):
            alone, seen = batches(epoch=1, **settings), []
            expected = [key for _ in range(epochs) for keys, _ in alone for key in keys.numpy().tolist()]
            with strategy.scope():
                model = Seen()
                model.compile("sgd", "mse")
            model.fit(batches(epoch=1, **settings), epochs=epochs, shuffle=False, verbose=0)
            assert sets(seen) == sets(expected) != [], settings
    """
    subprocess.run([sys.executable, "-c", program, folder], check=True, timeout=300)


def test_folds_by_key_are_stratified_and_keep_views_together(tmp_path):
    images = pictures({"a": 9, "b": 6})
    dataset = open_dataset(write_dataset(tmp_path, images, views=3, ops="flip"))
    held = []
    for fold in range(3):
        training = Counter(keys_of(scheduled(dataset, fold=fold, folds=3, seed=1)))
        held.append(Counter(keys_of(scheduled(dataset, fold=fold, folds=3, held_out=True, seed=2))))
        assert not training.keys() & held[-1].keys() and training + held[-1] == dict.fromkeys(images, 3)
        assert Counter(key[0] for key in held[-1]) == {"a": 3, "b": 2}
    assert sum(held, Counter()) == dict.fromkeys(images, 3)


def test_stored_folds_are_chosen_by_number(framework, tmp_path):
    folder = write_dataset(tmp_path, pictures({"a": 9, "b": 6}), folds=3)
    folds = [stored_keys(open_dataset(folder, f"fold{number}")) for number in range(3)]
    dataset, settings = open_dataset(folder), {"fields": "key", "fold": 1, "shuffle": False}
    assert keys_of(framework.batches(dataset, **settings)) == folds[0] + folds[2]
    assert keys_of(framework.batches(dataset, held_out=True, **settings)) == folds[1]
    trained_on = np.stack([record.pixels() for record in dataset if record.key not in folds[1]])
    np.testing.assert_allclose(dataset.statistics(fold=1).mean, trained_on.mean(axis=(0, 1, 2)))
    with pytest.raises(UsageError, match=r"folds \[0, 1, 2\]"):
        framework.loader(dataset, fold=3)
    with pytest.raises(UsageError, match="without a split"):
        framework.loader(open_dataset(folder, "fold0"), fold=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batchsize": 4}, "Did you mean batch_size"),
        ({"batch_size": 0}, "batch_size is a whole number"),
        ({"rank": 2, "world_size": 2}, "world_size above"),
        ({"batch_size": 64, "remainder": "drop"}, "do not fill one step"),
        ({"fields": ("image", "embedding")}, "--teacher"),
        ({"fields": "same"}, "ContrastivePairs"),
        ({"fields": "labels"}, "fields takes"),
        ({"normalize": "caffe"}, "normalize takes"),
        ({"normalize": ((1, 2), 3)}, "one number or 3"),
        ({"fold": 5, "folds": 5}, "needs folds"),
        ({"held_out": True}, "need fold"),
        ({"sampler": "pk"}, "PKBatches"),
        ({"step": 3}, "past the 2 steps"),
        ({"ops": "flop"}, "Did you mean .flip"),
        ({"ops": print}, "goes in transform"),
        ({"transform": "flip"}, "goes in ops"),
        ({"ops": "min_size(4)"}, "holes"),
        ({"ops": "random_crop(64)"}, "png: 8x6 is too small"),
        ({"views": 2}, "would be equal"),
        ({"views": 2, "ops": "resize(4)"}, "no random op"),
        ({"views": 2, "ops": "flip", "augment": False}, "augment=True"),
        ({"transform": print, "normalize": "imagenet"}, "scale again"),
        ({"normalize": "imagenet", "channels": 1}, "channels=3"),
        ({"normalize": "unit", "color_space": "lab"}, "For Lab"),
        ({"normalize": "zca"}, "50 images are too few"),
        ({"normalize": "zca", "ops": "resize(64)"}, "up to 8,192"),
    ],
)
def test_mistakes_are_refused_before_any_batch(dataset, settings, message):
    with pytest.raises(UsageError, match=message):
        Loader(dataset._records, LoaderSettings.from_keywords(settings), None)


@pytest.mark.parametrize(
    "flags", [{"compression": "gzip"}, {"layout": "kaggle"}, {"layout": "imagenet"}], ids=str
)
def test_other_layouts_and_gzip_are_shared_out_too(tmp_path, flags):
    images = {name.replace("png", "jpg"): pixels for name, pixels in pictures({"a": 9, "b": 8}).items()}
    dataset = open_dataset(write_dataset(tmp_path, images, num_shards=2, **flags))
    shares = [scheduled(dataset, 0, 2, batch_size=3, rank=rank, world_size=2) for rank in range(2)]
    assert sorted(keys_of(itertools.chain(*shares))) == sorted(stored_keys(dataset))
