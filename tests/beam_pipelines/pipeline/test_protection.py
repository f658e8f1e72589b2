"""No file that a job reads is changed by it, by whatever route it is read."""

import itertools
import os
import random
import shutil
import tarfile

import h5py
import numpy as np
import pytest

from beam_pipelines import UsageError, from_function, from_paths
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import contents, convert


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A dataset whose images are files of their own, and so can be read by every route."""
    root = tmp_path_factory.mktemp("earlier")
    class_folders(root / "photos", {"a": 2, "b": 2})
    convert(root / "photos", root / "out", layout="distill_npz", size=8)
    return root


def link(target, name, make=os.symlink):
    name.parent.mkdir(parents=True, exist_ok=True)
    make(target, name)
    return name


def linked_files(files, place, make=os.symlink):
    return [link(file, place / file.parent.name / file.name, make) for file in files]


def linked_folders(files, place):
    for folder in {file.parent for file in files}:
        link(os.path.relpath(folder, place), place / folder.name)
    return [place / file.parent.name / file.name for file in files]


# Each gives other paths to the same files, still as CLASS/FILE below one folder.
HOPS = {
    "links": linked_files,
    "hard links": lambda files, place: linked_files([file.resolve() for file in files], place, os.link),
    "linked folders": linked_folders,
    "copies": lambda files, place: linked_files(files, place, shutil.copy),
}


def as_index(files, root):
    np.savez(root / "index.npz", image_names=list(map(str, files)), image_classes=[0] * len(files))
    return root / "index.npz"


def as_dataset(files, root):
    """It points to the files instead of holding them."""
    convert(from_paths(files, [0] * len(files)), root / "pointing", layout="distill_npz")
    return root / "pointing"


def as_external_storage(files, root):
    with h5py.File(root / "external.h5", "w") as file:
        file.create_dataset("images", (4, 6, 6, 3), "u1", external=[(str(path), 0, 108) for path in files])
    return root / "external.h5"


READERS = {
    "folder": lambda files, root: files[0].parents[1],
    "glob": lambda files, root: files[0].parents[1] / "*/*.jpg",
    "index": as_index,
    "dataset": as_dataset,
    "hdf5": as_external_storage,
    "from_paths": lambda files, root: from_paths(files),
    "items": lambda files, root: from_function(lambda path: path.read_bytes(), files),
    "closure": lambda files, root: from_function(lambda number: files[number].read_bytes(), range(4)),
}


@pytest.mark.parametrize(("reader", "seed"), list(itertools.product(READERS, range(4))))
def test_a_job_is_refused_exactly_when_it_would_change_what_it_reads(earlier, tmp_path, reader, seed):
    dice = random.Random(f"{reader} {seed}")
    out = shutil.copytree(earlier / "out", tmp_path / "out")
    if dice.random() < 0.3:  # The images were moved to another disk.
        link((out / "images").rename(tmp_path / "disk"), out / "images")
    files = sorted(out.glob("images/train/*/*.jpg"))
    hops = dice.choices(list(HOPS), [3, 1, 3, 1], k=seed % 3)
    for number, hop in enumerate(hops):
        files = HOPS[hop](files, tmp_path / f"hop{number}")
    output = dice.choice([out, out, link(out, tmp_path / "alias"), tmp_path / "new"])
    flags = dice.choice([{}, {"work_dir": tmp_path / "work"}, {"work_dir": out}, {"size": 4}])
    input = READERS[reader](files, tmp_path)
    read, before = [file.read_bytes() for file in files], contents(out)

    if output.name == "new" or {"copies", "hard links"} & set(hops):
        assert convert(input, output, overwrite=True, **flags).written == 4
    else:
        with pytest.raises(UsageError, match="is part of the dataset"):
            convert(input, output, overwrite=True, **flags)
        assert contents(out) == before
    assert [file.read_bytes() for file in files] == read


@pytest.mark.parametrize("flag", ["class_file", "label_file", "teacher"])
@pytest.mark.parametrize("name", ["rejects.jsonl", ".beam-pipelines/staged/mine"])
def test_a_file_that_a_flag_names_is_safe_too(earlier, tmp_path, flag, name):
    text, alias = {
        "class_file": (b"b\na\n", "classes.txt"),
        "label_file": (b"path,label\na/000.jpg,x\n", "labels.csv"),
        "teacher": (b"def embed(batch):\n    return batch\n", "model.py"),
    }[flag]
    out = write_files(shutil.copytree(earlier / "out", tmp_path / "out"), {name: text})
    value = f"{link(out / name, tmp_path / alias)}{':embed' * (flag == 'teacher')}"
    with pytest.raises(UsageError, match=f"--{flag} reads"):
        convert(earlier / "photos", out, overwrite=True, **{flag: value})
    assert (out / name).read_bytes() == text


def test_a_link_of_the_dataset_is_not_replaced_under_its_reader(earlier, tmp_path):
    shard = tmp_path / "out/train-00000-of-00001.tfrecord"
    convert(earlier / "photos", shard.parent)
    link(shard.rename(tmp_path / "moved"), shard)
    with pytest.raises(UsageError, match="is part of the dataset"):
        convert(shard, shard.parent, overwrite=True)


def test_a_dataset_in_the_output_that_a_glob_takes_is_neither_skipped_nor_replaced(earlier, tmp_path):
    for name in "ab":
        convert(earlier / "photos", tmp_path / name)
    with pytest.raises(UsageError, match=r"holds files of the input .* --exclude \./a "):
        convert(tmp_path / "*/train-*", tmp_path / "a", overwrite=True)
    assert convert(tmp_path / "*/train-*", tmp_path / "a", overwrite=True, exclude="./a").written == 4


def test_archives_in_the_output_are_not_skipped(earlier, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        with tarfile.open(tmp_path / name / "part.tar", "w") as archive:
            archive.add(earlier / "photos" / name, name)
    with pytest.raises(UsageError, match="holds files of the input .*a/part.tar"):
        convert(tmp_path / "*/*.tar", tmp_path / "a")


def test_an_output_inside_its_input_can_be_made_again(earlier, tmp_path):
    photos = shutil.copytree(earlier / "photos", tmp_path / "photos")
    flags = {"layout": "distill_npz", "size": 8, "overwrite": True}
    assert convert(photos, photos / "out", **flags) == convert(photos, photos / "out", **flags)
    write_files(photos, {"out/sheet.jpg": image_bytes(0)})
    manifest = convert(photos, photos / "out", **flags)
    assert manifest.written == 4
    assert any("out/sheet.jpg, were not read" in notice for notice in manifest.notices)


def test_a_change_behind_a_virtual_dataset_is_a_change_of_the_input(tmp_path):
    shape = (2, 8, 8, 3)
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["images"] = np.zeros(shape, np.uint8)
    virtual = h5py.VirtualLayout(shape, np.uint8)
    virtual[:] = h5py.VirtualSource("part.h5", "images", shape)
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file.create_virtual_dataset("images", virtual)
    convert(tmp_path / "whole.h5", tmp_path / "out")
    os.utime(tmp_path / "part.h5", (1, 1))
    with pytest.raises(UsageError, match="the input has changed"):
        convert(tmp_path / "whole.h5", tmp_path / "out")
