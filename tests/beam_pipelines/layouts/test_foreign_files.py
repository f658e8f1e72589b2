"""Files in the output that we did not write."""

import os

import pytest

from beam_pipelines.cli import verify
from beam_pipelines.errors import UsageError
from beam_pipelines.format.manifest import read_manifest
from tests.beam_pipelines.layouts.datasets import Packed, write
from tests.inputs import class_folders, write_files
from tests.outputs import contents, convert


@pytest.mark.parametrize(
    ("layout", "name"),
    [("default", "index"), ("png_pyramid", "train/8"), ("png_pyramid", "train/8/00000001.png")],
)
def test_a_file_in_the_way_is_refused_while_the_job_can_still_finish(tmp_path, layout, name):
    write_files(tmp_path, {name: b"mine"})
    with pytest.raises(UsageError, match=f"{name} is in the way"):
        write(Packed(), tmp_path, layout)
    assert not (tmp_path / ".beam-pipelines/journal.json").exists()
    assert (tmp_path / name).read_bytes() == b"mine"
    (tmp_path / name).unlink()
    assert verify.run([str(write(Packed(), tmp_path, layout))]) == 0


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("default", "train-00007-of-00009.tfrecord"),
        ("imagenet", "validation-00000-of-00128"),
        ("stylegan", "train/ffhq-r10.tfrecords"),
        ("png_pyramid", "train/16/7.png"),
    ],
)
def test_a_file_that_a_glob_would_take_stops_the_job_and_is_kept(tmp_path, capsys, layout, name):
    folder = write_files(tmp_path / "out[1]", {name: b"mine", "notes.txt": b""})
    with pytest.raises(UsageError, match=f"its files: {name}. Move"):
        write(Packed(embeddings=None), folder, layout)
    assert not (folder / "manifest.json").exists()
    (folder / name).rename(tmp_path / "aside")
    write(Packed(embeddings=None), folder, layout)
    assert (tmp_path / "aside").rename(folder / name).read_bytes() == b"mine"
    assert verify.run([str(folder)]) == 0
    assert f"its files: {name}. Move" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("layout", "part"), [("distill", "images/train"), ("png_pyramid", "train/16"), ("default", "train-*")]
)
def test_overwrite_never_removes_its_own_input(tmp_path, layout, part):
    before = contents(write(Packed(), tmp_path, layout))
    with pytest.raises(UsageError, match="is part of the dataset"):
        write(tmp_path / part, tmp_path, "default", overwrite=True)
    assert contents(tmp_path) == before


def test_the_shards_being_replaced_are_no_strays(tmp_path):
    write(Packed(), tmp_path, "default", num_shards=3)
    write(Packed(), tmp_path, "default", num_shards=2, overwrite=True)
    assert read_manifest(str(tmp_path)).notices == []


def test_a_changed_listing_never_gets_a_file_removed(tmp_path):
    write(Packed(), tmp_path, "png_pyramid")
    write_files(tmp_path, {"train/4/precious.png": b"mine"})
    listing = tmp_path / "index/train-00000-of-00001.files.jsonl"
    listing.write_bytes(listing.read_bytes().replace(b"4/00000001", b"4/precious"))
    assert contents(write(Packed(), tmp_path, "default", overwrite=True))["train/4/precious.png"] == b"mine"


def test_a_commit_that_stops_among_the_images_is_finished_by_the_next_run(tmp_path, monkeypatch):
    replace = os.replace

    def fail_midway(source, target):
        if target == str(tmp_path / "out/train/8/00000005.png"):
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", fail_midway)
        write(Packed(), tmp_path / "out", "png_pyramid")
    assert not (tmp_path / "out/manifest.json").exists()
    whole = contents(write(Packed(), tmp_path / "whole", "png_pyramid"))
    assert contents(write(Packed(), tmp_path / "out", "png_pyramid")) == whole


def test_syncs_do_not_grow_with_the_images(tmp_path, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)
    write(Packed(4), tmp_path / "few", "png_pyramid")
    few = len(syncs)
    write(Packed(40), tmp_path / "many", "png_pyramid")
    assert len(syncs) == 2 * few > 0


@pytest.mark.parametrize("layout", ["default", "imagenet", "kaggle", "webdataset", "array_record", "parquet"])
def test_the_glob_of_one_split_takes_no_shard_of_another(tmp_path, capsys, layout):
    class_folders(tmp_path / "in", {"a": 4})
    manifest = convert(tmp_path / "in", tmp_path / "out", split="train=0.5,train-dev=0.5", layout=layout)
    taken = [path for path in tmp_path.glob("out/**/train-*") if path.parent.name != "index"]
    assert taken == [tmp_path / "out" / manifest.splits["train"].shards[0].file]
    assert "train_dev-00000-of-00001" in manifest.splits["train-dev"].shards[0].file
    assert verify.run([str(tmp_path / "out")]) == 0 and "Warning" not in capsys.readouterr().out
