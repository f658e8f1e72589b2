"""`storage` on both stores, with and without trouble on the wire."""

import errno
import gc
import glob
import os
import random
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest

from beam_pipelines import storage
from beam_pipelines.storage import s3, streams
from beam_pipelines.storage.tree import Tree
from benchmarks.emulators import upload
from tests.inputs import write_files
from tests.stores.fixtures import only_gs, only_s3, remote_contents

DATA = random.Random(0).randbytes(300_000)
MIB = 1 << 20


@pytest.fixture
def file(store):
    storage.write(path := f"{store.url}/a/file", DATA)
    return path


@pytest.fixture
def large(monkeypatch):
    """Three parts, of the least size that S3 takes."""
    monkeypatch.setattr(streams, "PART_BYTES", 5 * MIB)
    return random.Random(1).randbytes(10 * MIB + 17)


def test_ranges_are_exact_and_stop_at_the_end(store, file):
    assert storage.read_range(file, 1000, 10) == DATA[1000:1010]
    assert store.proxy.bytes_read == 10
    for offset, size in [(0, 1), (299_990, 100), (300_000, 5), (400_000, 5), (7, 0)]:
        assert storage.read_range(file, offset, size) == DATA[offset : offset + size]
    storage.write(file, b"")
    assert (storage.read(file), storage.read_range(file, 0, 9), storage.open_read(file).read()) == (b"",) * 3


@only_gs
def test_close_ranges_share_a_request(store, file):
    places = [(0, 10), (500, 20), (290_000, 20_000), (5, 5)]
    with store.watch() as kinds:
        parts = storage.read_ranges([(file, *place) for place in places])
    assert parts == [DATA[offset : offset + size] for offset, size in places]
    assert kinds.count("read") == 3


def test_what_is_absent_behaves_as_it_does_locally(store):
    path = f"{store.url}/absent"
    for call in (storage.stat, storage.read, storage.open_read, lambda path: storage.read_range(path, 0, 1)):
        with pytest.raises(FileNotFoundError):
            call(path)
    with pytest.raises(FileNotFoundError):
        storage.move(path, f"{path}2")
    storage.remove(path)
    storage.remove_tree(path)
    assert (storage.exists(path), storage.is_dir(path), storage.list_dir(path)) == (False, False, [])
    assert storage.is_dir(store.url)


def test_odd_names_survive(store):
    files = {name: name.encode() for name in ("a b+c.jpg", "50%25#x?y=z", "é/猫 [1].png")}
    for name, data in files.items():
        storage.write(f"{store.url}/in/{name}", data)
    assert remote_contents(f"{store.url}/in") == files


def test_a_listing_and_stat_agree_on_a_stamp_that_follows_the_content(store, file):
    [listed] = storage.list_dir(storage.parent(file))
    assert listed == storage.stat(file) == ("file", False, 300_000, listed.stamp)
    storage.write(file, DATA[::-1])
    assert storage.stat(file).stamp != listed.stamp


@only_s3  # Google's emulator keeps objects as files, and so cannot hold markers.
def test_markers_are_folders_and_never_files(store):
    for name in ("in/", "in/bare/", "in/cat", "in/cat-nap", "in/dog_$folder$", "in/nothing"):
        storage.write(f"{store.url}/{name}", b"")
    for name in ("in/cat/1", "in/dog/1", "in/implied/1", "inside/1"):
        storage.write(f"{store.url}/{name}", b"x")
    store.proxy.page_size = 2
    listed = {found.name: found.is_dir for found in storage.list_dir(f"{store.url}/in")}
    assert listed == {"bare": 1, "cat": 1, "cat-nap": 0, "dog": 1, "implied": 1, "nothing": 0}
    assert {name: storage.stat(f"{store.url}/in/{name}").is_dir for name in listed} == listed
    assert storage.list_dir(f"{store.url}/in/bare") == []
    storage.remove_tree(f"{store.url}/in")
    assert remote_contents(store.url) == {"inside/1": b"x"}


@only_s3
def test_objects_behind_two_slashes_are_not_passed_over(store):
    storage.write(f"{store.url}/in//1.jpg", b"x")
    with pytest.raises(storage.StoreSetupError, match="in// have two slashes"):
        storage.list_dir(f"{store.url}/in")


def test_a_paged_listing_loses_nothing_to_faults(store, tmp_path):
    names = [f"{number:02d}" for number in range(11)]
    url = upload(write_files(tmp_path, {name + "/x" * (int(name) % 2): b"x" for name in names}), store.url)
    store.proxy.page_size = 3
    store.spoil([None, 503, "drop", None, 429, "reset"], "list")
    with store.watch() as kinds:
        assert [found.name for found in storage.list_dir(url)] == names
    assert kinds == ["list"] * 8
    with store.watch() as kinds:
        next(storage.iter_dir(url))
    assert kinds == ["list"]


@only_gs
def test_globs_match_what_they_do_locally(store, tmp_path):
    names = ["a/1.jpg", "a/2.png", "a/b/3.jpg", "c/1.jpg", "c/.hidden.jpg", "4.jpg"]
    url = upload(write_files(tmp_path, dict.fromkeys(names, b"x")), f"{store.url}/in")
    for pattern in ("*", "*/1.jpg", "**/*.jpg", "a/?.*", "[ac]/*", "a/b/3.jpg", "x/*", "c/.*"):
        matches = [tmp_path / name for name in glob.glob(pattern, root_dir=tmp_path, recursive=True)]
        below = [path for match in matches for path in match.rglob("[!.]*")]  # A folder brings what it holds.
        expected = {f"{url}/{path.relative_to(tmp_path)}" for path in matches + below if path.is_file()}
        tree = Tree.of(f"{url}/{pattern}")
        assert {tree.locate(node.path) for node in tree.glance() if not node.is_dir} == expected


def test_every_request_outlasts_passing_faults(store, file):
    calls = [
        (lambda: storage.read(file), DATA),
        (lambda: storage.read_range(file, 5, 999), DATA[5:1004]),
        (lambda: storage.stat(file).size, len(DATA)),
        (lambda: storage.write(file, DATA), None),
        (lambda: storage.move(file, f"{file}2"), None),
    ]
    for call, expected in calls:
        store.spoil([429, 503, 500, "reset", "lost", "drop"])
        assert call() == expected
    store.spoil(["lost"], "delete")
    storage.move(f"{file}2", f"{file}3")
    assert remote_contents(store.url) == {"a/file3": DATA}


@pytest.mark.parametrize("fault", ["drop", "short"])
def test_a_short_body_is_not_the_end_of_the_file(store, file, fault):
    for read in (
        storage.read,
        lambda path: storage.read_range(path, 0, MIB),
        lambda p: storage.open_read(p).read(),
    ):
        store.spoil([fault], "read")
        assert read(file) == DATA


@pytest.mark.parametrize("fault", [503, "drop", 403])
def test_a_lasting_fault_is_an_error_that_sources_do_not_take_for_a_reject(store, file, fault):
    store.spoil_always(fault, "read")
    with pytest.raises(OSError, match="a/file") as raised:
        storage.read(file)
    assert raised.value.errno == (errno.EACCES if fault == 403 else errno.EIO)
    assert not isinstance(raised.value, FileNotFoundError | PermissionError)
    store.spoil_always(fault if fault != "drop" else "reset")
    with pytest.raises(storage.StoreError):
        storage.exists(file)


@only_gs
def test_a_stream_reads_ahead_only_while_reading_is_sequential(store, large):
    storage.write(path := f"{store.url}/large", large)
    with store.watch() as kinds, storage.open_read(path) as stream:
        assert b"".join(iter(lambda: stream.read(1000), b"")) == large
    assert kinds == ["stat", *["read"] * 4]  # 0.25, 1, 4 and up to 16 MiB.
    store.proxy.bytes_read = 0
    with storage.open_read(path) as stream:
        for offset in (9 * MIB, MIB, 9 * MIB + 99_000, 5 * MIB, MIB):
            stream.seek(offset)
            assert stream.read(100) == large[offset : offset + 100]
        assert stream.seek(-3, os.SEEK_END) == len(large) - 3
    assert store.proxy.bytes_read == 3 * MIB // 4


@only_gs
def test_a_stream_fails_if_its_file_shrinks(file):
    with pytest.raises(OSError, match="changed while"), storage.open_read(file) as stream:
        storage.write(file, b"tiny")
        stream.read()


def test_a_large_file_goes_up_in_parts_and_appears_at_once(store, large):
    path = f"{store.url}/large"
    store.spoil([503, None, "reset", None, 429], "write")
    with storage.publish(path) as stream:
        stream.write(large[:3])
        stream.write(large[3:])
        assert sum(request.kind == "write" for request in store.proxy.requests) == 6
        assert not storage.exists(path)
    assert storage.read(path) == large


@pytest.mark.parametrize("cause", ["caller", "store"])
def test_a_failed_upload_leaves_the_old_file(store, file, large, cause):
    store.spoil([None, None, 403] if cause == "store" else [], "write")
    with pytest.raises(storage.StoreError if cause == "store" else KeyError), storage.publish(file) as stream:
        stream.write(large)
        raise KeyError
    del stream
    gc.collect()
    assert store.proxy.requests[-1].kind == "delete"
    assert remote_contents(store.url) == {"a/file": DATA}


@pytest.mark.parametrize("estimate", [0.55, 1])
def test_two_hundred_gigabytes_go_in_equal_parts_as_few_as_s3_allows(monkeypatch, estimate):
    """At a scale of 1 to 16,384, and in memory of a few parts."""
    monkeypatch.setattr(streams, "PART_BYTES", streams.PART_BYTES >> 14)
    sizes = []
    upload = type("Upload", (), {"add": lambda _, part: sizes.append(len(part)), "finish": lambda _: None})
    total = 200 * 10**9 >> 14
    writer = streams.Writer(None, upload, int(total * estimate))
    tracemalloc.start()
    for _ in range(total // 1000):
        writer.write(bytes(1000))
    writer.commit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sizes) == total // 1000 * 1000
    assert len(sizes) < 10_000 and len(set(sizes[:-1])) == 1
    assert max(sizes) << 14 <= 48 * MIB and peak < total / 20


def test_a_move_is_made_by_the_store(store, large, monkeypatch):
    monkeypatch.setattr(s3, "COPY_BYTES", 5 * MIB)
    storage.write(f"{store.url}/old", large)
    with store.watch() as kinds:
        storage.move(f"{store.url}/old", f"{store.url}/new")
    assert "read" not in kinds and kinds.count("copy") == (3 if store.url.startswith("s3") else 1)
    assert remote_contents(store.url) == {"new": large}


@only_s3
def test_the_uploads_of_a_killed_writer_are_aborted(store):
    import boto3

    client, bucket = boto3.Session().client("s3"), store.url.removeprefix("s3://")
    for key in ("work/runs/1", "workshop/1"):
        client.create_multipart_upload(Bucket=bucket, Key=key)
    storage.remove_partial_files(f"{store.url}/work")
    assert [found["Key"] for found in client.list_multipart_uploads(Bucket=bucket)["Uploads"]] == [
        "workshop/1"
    ]


@only_gs
def test_a_local_copy_is_fetched_once_until_the_original_changes(store, tmp_path):
    url = upload(write_files(tmp_path, {"graph": b"1", "variables/data": b"2"}), f"{store.url}/model")
    copy = Path(storage.local_copy(url))
    assert (copy.name, (copy / "variables/data").read_bytes()) == ("model", b"2")
    with store.watch() as kinds:
        assert storage.local_copy(url) == str(copy)
    assert "read" not in kinds
    storage.write(f"{url}/graph", b"3")
    assert Path(storage.local_copy(url), "graph").read_bytes() == b"3"
    alone = Path(storage.local_copy(f"{url}/graph", beside=[f"{url}/variables", f"{url}/absent"]))
    assert (alone.read_bytes(), (alone.parent / "variables/data").read_bytes()) == (b"3", b"2")
    assert not os.path.exists(storage.local_copy(f"{url}/absent"))


def test_removals_overlap(store, tmp_path):
    url = upload(write_files(tmp_path, dict.fromkeys("abcd", b"x")), f"{store.url}/work")
    together = threading.Barrier(4, timeout=30)
    store.proxy.fault = lambda request: None if request.kind != "delete" or together.wait() >= 0 else 400
    storage.remove_tree(url)
    assert not together.broken and not storage.exists(url)


def test_a_missing_bucket_is_named(store):
    with pytest.raises(storage.StoreSetupError, match=f"There is no bucket {store.url}-typo"):
        storage.exists(f"{store.url}-typo/in")


def test_clients_leave_no_thread_and_a_forked_child_connects_anew(store, file):
    script = f"""
import os, threading
from beam_pipelines import storage
storage.read_ranges([({file!r}, 9, 1), ({file!r}, 0, 1)])
assert threading.active_count() == 1
parents = storage.store_of({file!r})
if os.fork() == 0:
    os._exit(storage.store_of({file!r}) is parents or len(storage.read({file!r})) != {len(DATA)})
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
