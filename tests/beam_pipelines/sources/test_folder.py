import os
from collections import Counter

import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.storage import tree
from tests.beam_pipelines.sources.reading import entries_of, image, make_files, samples_of, source_at


def places(path, **options):
    return {entry.key: (entry.split, entry.label) for entry in entries_of(source_at(path, **options))}


def test_clothing_has_its_five_classes_and_no_licence(corpus):
    entries = entries_of(source_at(corpus / "clothing"))
    counts = {"dress": 32, "hat": 14, "shirt": 29, "shoes": 26, "shorts": 25}
    assert Counter(entry.label for entry in entries) == counts
    assert not any(entry.fault or entry.split for entry in entries)


def test_rare_formats_are_found_by_their_extension(tmp_path):
    make_files(tmp_path, "a.qoi", "b.PSD", "c.jp2", "d.avif", "e.txt")
    assert list(places(tmp_path)) == ["a.qoi", "b.PSD", "c.jp2", "d.avif"]


def test_labels_are_folder_paths_and_clutter_is_left_out(tmp_path):
    make_files(
        tmp_path, "top.PNG", "fruit/apple/1.JpEg", "größe/猫.webp", "fruit/no_extension", "fruit/v1.0042"
    )
    make_files(tmp_path, ".git/a.png", "fruit/._b.png", "__MACOSX/fruit/c.png", "fruit/d.png.bak")
    (tmp_path / "fruit/LICENSE").write_text("free")
    (tmp_path / "empty.jpg").mkdir()
    assert places(tmp_path) == {
        "top.PNG": (None, None),
        "fruit/apple/1.JpEg": (None, "fruit/apple"),
        "größe/猫.webp": (None, "größe"),
        "fruit/no_extension": (None, "fruit"),
        "fruit/v1.0042": (None, "fruit"),
    }


@pytest.mark.parametrize(
    "expected",
    [
        {"train/cat/a.png": ("train", "cat"), "Val/cat/a.png": ("Val", "cat"), "test/a.png": ("test", None)},
        {"train/cat/a.png": ("train", "cat")},
        {"train/a.png": (None, "train"), "bus/a.png": (None, "bus"), "car/a.png": (None, "car")},
        {"train/a.png": (None, "train"), "bus/a.png": (None, "bus")},
        {"train/a.png": ("train", None), "test/a.png": ("test", None), "extra/a.png": ("extra", None)},
    ],
)
def test_top_folders_are_splits_when_most_with_images_are_named_so(tmp_path, expected):
    make_files(tmp_path, *expected)
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/boxes.json").write_text("{}")
    assert places(tmp_path) == expected


def test_samples_point_at_their_files_and_stamps_follow_changes(tmp_path):
    make_files(tmp_path, "a/0.png", "a/1.png")
    source = source_at(tmp_path)
    sample = samples_of(source)["a/1.png"]
    assert sample.origin == (str(tmp_path / "a/1.png"), 0, image(1))
    assert sample.origin.data is sample.data
    before = entries_of(source)
    os.utime(tmp_path / "a/1.png", (1, 1))
    assert [old == new for old, new in zip(before, entries_of(source), strict=True)] == [True, False]


def test_a_name_that_is_not_utf8_is_read(tmp_path):
    name = os.fsdecode(b"caf\xe9/\xff.png")
    try:
        make_files(tmp_path, name)
    except OSError:
        pytest.skip("this file system allows only UTF-8 names")
    assert samples_of(source_at(tmp_path))[name].data == image(0)


@pytest.mark.parametrize("pattern", ["", "/**/*.png"])
def test_links_are_followed_but_not_in_circles(tmp_path, pattern):
    make_files(tmp_path, "root/a/1.png", "elsewhere/2.png")
    root = tmp_path / "root"
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a/up").symlink_to(root)
    (root / "a/above").symlink_to(tmp_path)
    (tmp_path / "elsewhere/back").symlink_to(root)
    (root / "a/3.png").symlink_to(root / "a/1.png")
    assert list(places(f"{root}{pattern}")) == ["a/1.png", "a/3.png", "b/2.png"]


def test_what_is_named_like_an_image_but_has_no_bytes_is_a_reject(tmp_path):
    make_files(tmp_path, "good.png", "gone.png")
    (tmp_path / "broken.jpg").symlink_to("nowhere")
    (tmp_path / "self.jpg").symlink_to("self.jpg")
    (tmp_path / "broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    os.mkfifo(tmp_path / "pipe")
    source = source_at(tmp_path)
    (partition,) = source.partitions()
    entries = {entry.key: entry for entry in source.scan(partition)}
    assert {key: entry.fault for key, entry in entries.items()} == {
        "broken.jpg": "cannot read the file: broken link",
        "self.jpg": "cannot read the file: broken link",
        "pipe.png": "cannot read the file: not a regular file",
        "gone.png": None,
        "good.png": None,
    }
    (tmp_path / "gone.png").unlink()
    assert next(source.read(partition, [entries["gone.png"]])).drop.rejected


def test_an_unreadable_folder_is_refused_unless_it_is_excluded(tmp_path, monkeypatch):
    make_files(tmp_path, "a/1.png", "locked/2.png")
    scandir = os.scandir

    def refuse(path):  # chmod does not stop root.
        if str(path).endswith("/locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    with pytest.raises(UsageError, match=r"folder .*/locked: permission denied.*\n.*--exclude ./locked"):
        entries_of(source_at(tmp_path))
    assert [entry.key for entry in entries_of(source_at(tmp_path, exclude=("./locked",)))] == ["a/1.png"]


def test_folders_nested_past_the_limit_are_refused(tmp_path):
    make_files(tmp_path, "a/1.png", f"b/{'d/' * 300}2.png")
    with pytest.raises(UsageError, match=r"over 256 deep in .*/b/d\."):
        entries_of(source_at(tmp_path))


def test_the_output_is_not_entered_even_through_a_link(tmp_path):
    make_files(tmp_path, "a/1.png", "out/images/2.png", "a/out/3.png")
    (tmp_path / "link").symlink_to(tmp_path / "out")
    assert list(places(tmp_path, skip=[str(tmp_path / "out")])) == ["a/1.png", "a/out/3.png"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("dog*", {"dog1/a.png": "dog1", "dog1/deep/b.jpg": "dog1/deep", "dog2/c.jpg": "dog2"}),
        ("*/*.jpg", {"dog2/c.jpg": "dog2", "cat[1]/d.jpg": "cat[1]"}),
        ("dog1/**/*.*g", {"a.png": None, "deep/b.jpg": "deep"}),
        ("*/deep", {"dog1/deep/b.jpg": "dog1/deep"}),
        ("cat[1]", {"d.jpg": None, "e[1].png": None}),
        ("cat[1]/*.jpg", {"d.jpg": None}),
        ("cat[1]/e[1].png", {"e[1].png": None}),
        ("dog2/f.dat", {"f.dat": None}),
    ],
)
def test_globs_and_single_files(tmp_path, pattern, expected):
    make_files(tmp_path, "dog1/a.png", "dog1/deep/b.jpg", "dog2/c.jpg", "dog2/f.dat")
    make_files(tmp_path, "cat[1]/d.jpg", "cat[1]/e[1].png")
    assert {key: label for key, (_, label) in places(tmp_path / pattern).items()} == expected


@pytest.mark.parametrize(("name", "counts"), [("{:04}.png", [3, 3]), ("{:04}/a.png", [50, 70])])
def test_partitions_are_bounded_and_keep_the_order_of_names(tmp_path, name, counts):
    names = [name.format(number) for number in range(2500)]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    source = source_at(tmp_path)
    assert counts[0] <= len(list(source.partitions())) <= counts[1]
    assert [entry.key for entry in entries_of(source)] == names


def test_opening_lists_few_of_many_class_folders(tmp_path, monkeypatch):
    make_files(tmp_path, *(f"train/{number}/a.png" for number in range(200)))
    listed, listing = [], tree._listing
    monkeypatch.setattr(tree, "_listing", lambda *args: listed.append(args) or listing(*args))
    source_at(tmp_path)
    assert len(listed) < 20
