"""A dataset that is open while a job replaces it gives its old records, or says that it was replaced."""

import os
import pickle
import shutil
import time

import pytest

from beam_pipelines import UsageError, open_dataset, storage
from beam_pipelines.reading import replacement
from tests.inputs import class_folders
from tests.outputs import convert
from tests.stores.fixtures import emulators, store  # noqa: F401

REPLACED = "was replaced or removed after it was opened"


@pytest.fixture
def write(tmp_path):
    """Raw records of one size are the worst case: the old offsets fit the new shards."""
    class_folders(tmp_path / "in", {"a": 12, "b": 12})

    def make(output=tmp_path / "out", **flags):
        convert(tmp_path / "in", output, **{"encoding": "raw", "num_shards": 12, "overwrite": True} | flags)
        return output

    return make


@pytest.mark.parametrize("layout", ["default", "webdataset", "parquet"])
def test_every_way_of_reading_notices(layout, write):
    flags = {"layout": layout, "encoding": "raw" if layout == "default" else "png"}
    dataset = open_dataset(folder := write(**flags))
    joined, pickled, batches = open_dataset([folder, folder]), pickle.dumps(dataset), dataset.numpy_dataset()
    begun, _ = iter(dataset), list(batches)
    next(begun)
    write(seed=1, **flags)
    for read in (
        lambda: dataset[3],
        lambda: list(begun),
        lambda: list(batches),
        lambda: dataset.files,
        lambda: dataset.numpy_dataset(fold=0, folds=2),
        lambda: joined[30],
        lambda: pickle.loads(pickled)[0],
    ):
        with pytest.raises(UsageError, match=REPLACED):
            read()
    assert len(list(open_dataset(folder))) == 24


def test_shards_that_are_gone_are_not_reported_as_damage(write):
    dataset = open_dataset(write())
    write(num_shards=1)
    with pytest.raises(UsageError, match=REPLACED):
        list(dataset)


def test_the_same_records_are_no_replacement(write, tmp_path):
    dataset = open_dataset(folder := write())
    before = [record.key for record in dataset]
    write(overwrite=False, update=True)
    os.rename(folder, tmp_path / "moved")
    shutil.copytree(tmp_path / "moved", folder, copy_function=shutil.copy)
    assert [record.key for record in dataset] == before


def test_tensorflow_notices_while_it_reads_the_shards_itself(write, tf):
    batches = open_dataset(write()).tf_dataset(batch_size=1, fields="key", shuffle=False)
    old = [batch.numpy()[0] for batch in batches]
    begun = iter(batches)
    read = [next(begun).numpy()[0]]
    write(seed=1)
    try:
        read.extend(batch.numpy()[0] for batch in begun)  # It may have read ahead to the end.
    except tf.errors.OpError as error:
        assert REPLACED in str(error)
    assert read == old[: len(read)]
    with pytest.raises(tf.errors.OpError, match=REPLACED):
        list(batches)


def test_a_store_is_asked_once_in_a_lease_and_a_job_waits_for_that_long(write, store, monkeypatch):  # noqa: F811
    dataset, looks, stat = (
        open_dataset(folder := write(f"{store.url}/out", num_shards=2)),
        [],
        storage.stat,
    )
    with monkeypatch.context() as patch:
        patch.setattr(storage, "stat", lambda path: looks.append(path) or stat(path))
        start = time.monotonic()
        old = [dataset[at].key for at in range(24)]
        assert 1 <= len(looks) <= 1 + (time.monotonic() - start) / replacement.lease_seconds(folder)
    move, remove, outcomes = storage.move, storage.remove, []

    def read_then_remove(path):
        if path == storage.join(folder, "manifest.json"):
            assert pickle.loads(pickle.dumps(dataset))[0].key == dataset[0].key == old[0]
        remove(path)

    def move_then_read(source, target):
        move(source, target)
        if target.endswith(".tfrecord"):
            with pytest.raises(UsageError, match=REPLACED):
                dataset[0]
            outcomes.append(target)

    monkeypatch.setattr(storage, "remove", read_then_remove)
    monkeypatch.setattr(storage, "move", move_then_read)
    write(folder, num_shards=2, seed=1)
    assert len(outcomes) == 2
