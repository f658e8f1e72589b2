import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import open_dataset
from tests.beam_pipelines.inspection.datasets import command, damage, make_dataset
from tests.inputs import Listed, class_folders, image_bytes, write_files
from tests.outputs import contents


@pytest.fixture
def files(tmp_path):
    files = class_folders(tmp_path / "in", {"train/cat": 3, "train/fruit/apple": 2, "val/cat": 2})
    make_dataset(tmp_path / "in", tmp_path / "data", num_shards=2)
    return files


def listing(folder):
    return [json.loads(line) for line in (folder / "files.jsonl").read_text().splitlines()]


def images(folder):
    return {name: data for name, data in contents(folder).items() if name != "files.jsonl"}


def test_gives_back_the_folders_byte_for_byte_and_they_convert_again(tmp_path, files):
    assert command("extract", tmp_path / "data", "--output", tmp_path / "out") == 0
    assert images(tmp_path / "out") == files
    assert command("compare", tmp_path / "data", make_dataset(tmp_path / "out", tmp_path / "again")) == 0


def test_takes_only_the_named_splits(tmp_path, files):
    assert command("extract", tmp_path / "data", "--output", tmp_path / "out", "--splits", "val") == 0
    assert sorted(images(tmp_path / "out")) == ["val/cat/000.jpg", "val/cat/001.jpg"]


def test_raw_views_become_pngs_in_a_tree_each(tmp_path, files):
    data = make_dataset(tmp_path / "in", tmp_path / "raw", encoding="raw", views=2, ops="random_crop(8)")
    command("extract", data, "--output", tmp_path / "out")
    for record in open_dataset(data, "train"):
        with Image.open(tmp_path / "out" / f"view{record.view}" / record.key.replace("jpg", "png")) as image:
            assert image.format == "PNG" and np.asarray(image).tobytes() == record.image
    assert len(images(tmp_path / "out")) == 12


def test_odd_names_stay_inside_and_apart(tmp_path, files):
    names = ["..", "../../up", f"{tmp_path}/abs", "a\\..\\b", ".", ".hidden", "x\0y", "é" * 300, "é" * 301]
    names += [
        "Cat",
        "cat",
        "caf\xe9",
        "cafe\u0301",
        "cat/cat.jpg",
        "bytes\udcff",
        "d/" * 900 + "d",
        "cat.JPG",
    ]
    entries = [(f"{n}/{key}", label) for n, label in enumerate(names) for key in names]
    data = make_dataset(Listed(entries), tmp_path / "odd")
    before, target = contents(tmp_path), tmp_path / "a" / "b" / "out"
    assert command("extract", data, "--output", target) == 0
    assert {name for name in contents(tmp_path) if not name.startswith("a/b/out/")} == set(before)
    paths = list(images(target))
    assert len({unicodedata.normalize("NFC", path).lower() for path in paths}) == len(entries)
    assert not any("\\" in path or "/." in path for path in paths)
    assert sorted((line["key"], line["label"]) for line in listing(target)) == sorted(entries)
    folders = {(line["label"], line["path"].rpartition("/")[0].lower()) for line in listing(target)}
    assert len(folders) == len({folder for _, folder in folders}) == len(names)


def test_needs_overwrite_for_a_used_folder_and_then_deletes_nothing(tmp_path, files):
    target = write_files(tmp_path / "out", {"mine.txt": b"mine", "val/cat/000.jpg": b"old"})
    assert command("extract", tmp_path / "data", "--output", target) == 2
    assert len(contents(target)) == 2
    assert command("extract", tmp_path / "data", "--output", target, "--overwrite") == 0
    assert images(target) == files | {"mine.txt": b"mine"}


@pytest.mark.parametrize(("link", "to", "status"), [("val", "", 2), ("val/cat/000.jpg", "file", 0)])
def test_never_writes_through_a_link(tmp_path, files, link, to, status):
    outside = write_files(tmp_path / "outside", {"file": b"mine"})
    (tmp_path / "out" / link).parent.mkdir(parents=True)
    (tmp_path / "out" / link).symlink_to(outside / to)
    assert command("extract", tmp_path / "data", "--output", tmp_path / "out", "--overwrite") == status
    assert contents(outside) == {"file": b"mine"}


@pytest.mark.parametrize("target", ["data", "data/images", "link/images", "."])
def test_never_writes_into_the_dataset(tmp_path, files, target):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    before = contents(tmp_path)
    assert command("extract", tmp_path / "data", "--output", tmp_path / target, "--overwrite") == 2
    assert contents(tmp_path) == before


def test_saves_what_it_can_of_a_damaged_dataset(tmp_path, files, capsys):
    damage(tmp_path / "data", files.pop("train/cat/001.jpg"))
    assert command("extract", tmp_path / "data", "--output", tmp_path / "out") == 1
    assert images(tmp_path / "out") == files
    assert "1 damaged record" in capsys.readouterr().err


def test_a_blank_attribute_is_null_in_the_listing(tmp_path):
    write_files(tmp_path / "in", {"a/0.png": image_bytes(0)})
    blank = np.float32([1.5, np.nan, np.inf])
    data = make_dataset(tmp_path / "in", tmp_path / "data", lambda sample: sample.replace(attributes=blank))
    assert command("extract", data, "--output", tmp_path / "out") == 0
    assert json.loads((tmp_path / "out/files.jsonl").read_text())["attributes"] == [1.5, None, None]
