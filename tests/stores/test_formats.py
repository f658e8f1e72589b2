"""Every kind of input from a bucket: the same samples as from disk, and no failure passes for damage."""

import contextlib
import errno
import functools
import gzip
import itertools
import pickle
import shutil
import struct

import numpy as np
import pytest

from beam_pipelines import cli, open_dataset, storage
from beam_pipelines.options.source import SourceOptions
from beam_pipelines.pipeline.output_claim import claim_output
from beam_pipelines.sources.detect import open_source
from benchmarks import requests
from benchmarks.emulators import upload
from tests.beam_pipelines.stages.by_hand import job_for, run_stages
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import ONE_PROCESS, contents, data_files
from tests.stores.fixtures import only_gs

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
LABELS = np.arange(6, dtype=np.uint8) % 2


def archive(format, root):
    class_folders(loose := root.with_name("loose"), {"cat": 3, "dog": 3})
    shutil.make_archive(root / "images", format, loose)


def dataset(root):
    class_folders(loose := root.with_name("loose"), {"cat": 3, "dog": 3})
    converted(loose, root)


def tfrecord(root):
    dataset(whole := root.with_name("whole"))
    write_files(root, {"train.tfrecord": next(whole.glob("*.tfrecord")).read_bytes()})


def mnist(root):
    images = struct.pack(">4I", 0x803, 6, 32, 32) + PIXELS[..., 0].tobytes()
    labels = struct.pack(">2I", 0x801, 6) + LABELS.tobytes()
    write_files(
        root, {"train-images-idx3-ubyte.gz": gzip.compress(images), "train-labels-idx1-ubyte": labels}
    )


def cifar(root):
    batch = {b"data": PIXELS.reshape(6, -1), b"labels": LABELS.tolist()}
    write_files(root, {"data_batch_1": pickle.dumps(batch, 2)})


def pairs(root):
    write_files(root, {"lfw.bin": pickle.dumps(([image_bytes(seed) for seed in range(4)], [True, False]))})


INPUTS = {
    **{
        name: functools.partial(requests.WRITERS[name], count=3)
        for name in ("folder", "recordio", "lmdb", "hdf5")
    },
    **{format: functools.partial(archive, format) for format in ("zip", "tar", "gztar")},
    **{write.__name__: write for write in (dataset, tfrecord, mnist, cifar, pairs)},
    "npy": lambda root: np.save(root / "images.npy", PIXELS),
    "npz": lambda root: np.savez_compressed(root / "data.npz", images=PIXELS, labels=LABELS),
}


def converted(input, output, **flags):
    job = job_for(input, output, **flags)
    with claim_output(job):
        run_stages(job)
    return data_files(contents(output))


def fail_each_read_in_turn(store, look, monkeypatch):
    """Unless it raises StoreError, `look` sees the same. Answers are remembered, for speed."""
    client = storage.store_of(store.url)
    get, reads, failing = functools.cache(client.get), 0, 0

    def flaky_get(url, span):
        nonlocal reads
        if (reads := reads + 1) == failing:
            raise storage.StoreSetupError(errno.EACCES, "refused")  # Both an OSError and a ValueError.
        return get(url, span)

    monkeypatch.setattr(client, "get", flaky_get)
    for name in ("exists", "stat", "is_dir"):
        monkeypatch.setattr(storage, name, functools.cache(getattr(storage, name)))
    for name in ("head", "page"):
        monkeypatch.setattr(client, name, functools.cache(getattr(client, name)))
    expected = look()
    assert reads
    for failing in range(1, reads + 1):
        reads = 0
        with contextlib.suppress(storage.StoreError):
            assert look() == expected, f"read {failing} failed"


def outcomes(url):
    source = open_source(url, SourceOptions())
    seen = list(source.notices)
    for partition in source.partitions():
        seen += (entries := list(source.scan(partition)))
        seen += ((sample.key, sample.drop) for sample in source.read(partition, entries))
    return seen


@only_gs
@pytest.mark.parametrize("kind", INPUTS)
def test_an_input_gives_the_same_shards_or_an_error_of_the_store(store, kind, tmp_path, monkeypatch):
    (root := tmp_path / "in").mkdir()
    INPUTS[kind](root)
    expected, url = converted(root, tmp_path / "local"), upload(root, f"{store.url}/in")
    assert expected["rejects.jsonl"] == b""
    assert converted(url, tmp_path / "remote") == expected
    fail_each_read_in_turn(store, lambda: outcomes(url), monkeypatch)


@only_gs
def test_a_label_file_is_read_from_a_bucket(store, tmp_path, monkeypatch):
    class_folders(images := tmp_path / "in", {"": 3})
    write_files(tmp_path / "labels", {"a.csv": b"file,label\n000.jpg,cat\n001.jpg,dog\n002.jpg,cat\n"})
    expected = converted(images, tmp_path / "local", label_file=tmp_path / "labels/a.csv")
    url = f"{upload(tmp_path / 'labels', store.url)}/a.csv"
    outputs = (tmp_path / str(number) for number in itertools.count())
    assert converted(images, next(outputs), label_file=url) == expected
    fail_each_read_in_turn(store, lambda: converted(images, next(outputs), label_file=url), monkeypatch)


@only_gs
@pytest.mark.parametrize("label", [b"", b"label-"])
def test_small_values_of_a_database_share_their_requests(store, tmp_path, label):
    import lmdb

    (root := tmp_path / "in").mkdir()
    with lmdb.open(str(root), lock=False) as database, database.begin(write=True) as writing:
        for number in range(1, 401):
            writing.put(b"image-%09d" % number, image_bytes(0))
            if label:
                writing.put(b"label-%09d" % number, b"word")
                writing.put(b"num-samples", b"400")
    url = upload(root, f"{store.url}/in")
    with store.watch() as kinds:
        assert outcomes(url) == outcomes(str(root))
    assert kinds.count("read") < 30


def test_a_teacher_is_fetched_once_and_embeds_a_remote_dataset(store, tmp_path):
    class_folders(tmp_path / "in", {"cat": 2})
    converted(tmp_path / "in", tmp_path / "plain")
    storage.write(f"{store.url}/net.py", b"def model(batch):\n    return batch[:, 0, 0] * 0 + 7\n")
    places = ["--input", upload(tmp_path / "plain", f"{store.url}/plain"), "--output", f"{store.url}/out"]
    assert cli.run(["embed", *places, "--teacher", f"{store.url}/net.py:model", *ONE_PROCESS]) == 0
    assert [record.embedding.tolist() for record in open_dataset(f"{store.url}/out")] == [[7, 7, 7]] * 2
    assert sum(asked.kind == "read" and "net.py" in asked.target for asked in store.proxy.requests) == 1
