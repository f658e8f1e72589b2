import gzip
import io
import json
import shutil
import tarfile
import zipfile

import fsspec
import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from tests.beam_pipelines.sources.reading import (
    Planned,
    entries_of,
    image,
    make_files,
    overwrite,
    pixels,
    samples_of,
    source_at,
)
from tests.outputs import contents, convert

KINDS = ["zip", "tar", "gztar", "bztar", "xztar"]
FOUR = {f"{label}/{number}.png": image(seed) for seed, (label, number) in enumerate(["a0", "a1", "b0", "b1"])}


def write_zip(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def write_tar(path, files, mode="w", **settings):
    with tarfile.open(path, mode, **settings) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def placed(path, **options):
    return sorted((entry.key, entry.split, entry.label) for entry in entries_of(source_at(path, **options)))


def outcomes(path):
    """Each key's bytes, or the reason why it is a reject."""
    source = source_at(path)
    faults = {entry.key: entry.fault for entry in entries_of(source) if entry.fault}
    return faults | {key: sample.data or sample.drop.reason for key, sample in samples_of(source).items()}


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_follows_the_folder_rules_below_its_wrapper(tmp_path, kind):
    names = [
        "train/fruit/apple/é.png",
        "train/nut/bare",
        "val/nut/a.PNG",
        "train/.hidden/a.png",
        "notes/a.txt",
    ]
    make_files(tmp_path / "in/set", *names)
    make_files(tmp_path / "in", "__MACOSX/set/a.png")
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path / "in")
    path = shutil.move(archive, tmp_path / "download")

    expected = [(names[0], "train", "fruit/apple"), (names[1], "train", "nut"), (names[2], "val", "nut")]
    assert placed(path) == placed(tmp_path / "in/set") == expected
    assert outcomes(path) == outcomes(tmp_path / "in/set")


@pytest.mark.parametrize("write", [write_zip, write_tar])
def test_an_archive_gives_the_shards_of_its_folder(tmp_path, write):
    make_files(tmp_path / "photos", *FOUR)
    convert(tmp_path / "photos", tmp_path / "loose")
    convert(write(tmp_path / "archive", FOUR), tmp_path / "packed")
    shard = "train-00000-of-00001.tfrecord"
    assert contents(tmp_path / "packed")[shard] == contents(tmp_path / "loose")[shard]


@pytest.mark.parametrize("write", [write_zip, write_tar])
def test_stored_members_are_pointed_at_and_read_from_a_url_too(tmp_path, write):
    path = write(tmp_path / "archive", FOUR)
    for key, sample in samples_of(source_at(path), every=3).items():
        assert path.read_bytes()[sample.origin.offset :].startswith(FOUR[key])
    url = f"memory://{tmp_path.name}/archive"
    fsspec.filesystem("memory").pipe(url, path.read_bytes())
    assert {key: sample.data for key, sample in samples_of(source_at(url)).items()} == FOUR


def test_compressed_members_are_not_pointed_at(tmp_path):
    paths = write_zip(tmp_path / "z", FOUR, zipfile.ZIP_DEFLATED), write_tar(tmp_path / "t", FOUR, "w:gz")
    assert [samples_of(source_at(path))["b/1.png"].origin for path in paths] == [None, None]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_long_names_in_every_kind_of_tar(tmp_path, format):
    files = {f"{'é' * 40}/{'b' * 90}.png": image(0), "c/d.png": image(1)}
    assert outcomes(write_tar(tmp_path / "a.tar", files, format=format)) == files


def test_a_lone_split_is_no_wrapper_and_a_lone_folder_is_no_class(tmp_path):
    assert placed(write_zip(tmp_path / "a", {"x/val/cat/a.png": image()})) == [
        ("val/cat/a.png", "val", "cat")
    ]
    assert placed(write_zip(tmp_path / "b", {"x/y/a.png": image()})) == [("a.png", None, None)]


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
@pytest.mark.parametrize(
    ("patterns", "kept"),
    [
        (("dog",), ["cat/1.png", "cat/2.png", "cat/old/3.png"]),
        (("old/", "2.*"), ["cat/1.png", "dog/1.png"]),
        (("*/1.png", "./old"), ["cat/2.png", "cat/old/3.png"]),
    ],
)
def test_exclude_takes_names_and_paths_from_the_top(tmp_path, kind, patterns, kept):
    make_files(tmp_path / "in/set", "cat/1.png", "cat/2.png", "cat/old/3.png", "dog/1.png")
    path = shutil.make_archive(tmp_path / "a", kind, tmp_path / "in") if kind else tmp_path / "in/set"
    assert placed(path, exclude=patterns) == [(key, None, key.rpartition("/")[0]) for key in kept]
    with pytest.raises(UsageError, match="--exclude"):
        source_at(path, exclude=("*",))


def test_a_stylegan_zip_takes_its_labels_from_dataset_json(tmp_path):
    files = {"00000/img0.png": image(0), "00001/img1.png": image(1)}

    def zipped(labels):
        table = json.dumps({"labels": labels and list(zip(files, labels, strict=True))})
        return write_zip(tmp_path / "set.zip", files | {"dataset.json": table})

    found = Planned(zipped([7, 3]))
    assert (found.keys, found.labels) == (list(files), [7, 3])
    assert Planned(zipped(None)).labels == [None, None]
    np.testing.assert_array_equal(Planned(zipped([[0.5, 1], [2, 3]])).of("attributes"), [[0.5, 1], [2, 3]])
    with pytest.raises(UsageError, match=r"dataset\.json in .*set\.zip"):
        source_at(zipped([{}, 1]))


def test_webdataset_shards_take_labels_from_cls_and_splits_from_their_names(tmp_path):
    first = {"d/0.cls": b"4", "d/0.png": image(0), "e/1.left.png": image(1), "e/1.cls": b"12\n"}
    write_tar(tmp_path / "train-000.tar", first | {"e/2.png": image(2), "e/2.cls": b"dog"})
    write_tar(tmp_path / "val-000.tar", {"0.png": image(3), "0.cls": b"5", "1.png": image(4)}, "w:gz")
    assert [(e.split, e.key, e.label, e.fault) for e in entries_of(source_at(tmp_path / "*.tar"))] == [
        ("train", "d/0.png", 4, None),
        ("train", "e/1.left.png", 12, None),
        ("train", "e/2.png", None, "its .cls file does not hold a whole number"),
        ("val", "0.png", 5, None),
        ("val", "1.png", None, None),
    ]


def test_the_download_beside_its_unpacked_folder_is_left_aside(tmp_path):
    make_files(tmp_path, "cat/a.png")
    write_zip(tmp_path / "all.zip", FOUR)
    assert placed(tmp_path) == [("cat/a.png", None, "cat")]
    assert "all.zip" in source_at(tmp_path).notices[0]
    assert len(placed(tmp_path, input_format="zip")) == 4


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("distance", [0, 100])
def test_damage_in_a_zip_loses_one_member(tmp_path, method, distance):
    path = write_zip(tmp_path / "a.zip", FOUR, method)
    with zipfile.ZipFile(path) as archive:
        overwrite(path, archive.getinfo("a/1.png").header_offset + distance, b"????")
    found = outcomes(path)
    assert "damaged" in found["a/1.png"]
    assert found == FOUR | {"a/1.png": found["a/1.png"]}


def test_a_damaged_tar_header_loses_one_member_and_says_where(tmp_path):
    path = write_tar(tmp_path / "a.tar", FOUR)
    with tarfile.open(path) as archive:
        offset = archive.getmember("a/1.png").offset
    overwrite(path, offset, b"????")
    found = outcomes(path)
    assert "damaged" in found.pop(f"@{offset}")
    assert found == {key: data for key, data in FOUR.items() if key != "a/1.png"}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_truncated_tar_keeps_what_came_before(tmp_path, mode):
    files = {f"{number}.png": pixels(number, 50_000).tobytes() for number in range(4)}
    path = write_tar(tmp_path / "a.tar", files, mode)
    path.write_bytes(path.read_bytes()[:125_000])
    found = outcomes(path)
    assert [found.pop(name) for name in ("0.png", "1.png")] == [files["0.png"], files["1.png"]]
    assert len(found) == 2
    assert all("cut short" in reason for reason in found.values())


def test_garbled_compression_refuses_the_tar_since_no_member_can_be_trusted(tmp_path):
    path = write_tar(tmp_path / "a.tgz", {"a.png": pixels(0, 50_000).tobytes()}, "w:gz")
    overwrite(path, 25_000, b"????")
    with pytest.raises(UsageError, match=r"a\.tgz.*CRC"):
        outcomes(path)


def test_a_link_in_a_tar_is_a_reject(tmp_path):
    make_files(tmp_path / "in", "a.png")
    (tmp_path / "in/b.png").symlink_to("a.png")
    found = outcomes(shutil.make_archive(tmp_path / "a", "tar", tmp_path / "in"))
    assert found["a.png"] == image(0)
    assert "link" in found["b.png"]


def test_archives_that_claim_to_be_huge_are_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in FOUR.items():
            archive.writestr(name, data)
            archive.getinfo(name).file_size = 500 << 20
    header = tarfile.TarInfo("a.png")
    header.size = 2 << 30
    (tmp_path / "a.tgz").write_bytes(gzip.compress(header.tobuf() + bytes(1024)))
    for name in ("a.zip", "a.tgz"):
        with pytest.raises(UsageError, match=f"{name} unpacks to over 1 GiB"):
            source_at(tmp_path / name)


def test_a_wrong_archive_is_explained(tmp_path):
    (tmp_path / "cut.zip").write_bytes(write_zip(tmp_path / "whole", FOUR).read_bytes()[:500])
    (tmp_path / "page.tar.gz").write_text("<html>Not found</html>")
    write_zip(tmp_path / "nested.zip", {"inner.tar": b"x"})
    write_tar(tmp_path / "text.tar", {"a.txt": b"x"})
    write_zip(tmp_path / "lzma.zip", FOUR, zipfile.ZIP_LZMA)
    for name, cause in {
        "cut.zip": "directory",
        "page.tar.gz": "no sound member",
        "nested.zip": "other archives",
        "text.tar": "no image files",
        "lzma.zip": "not by deflate",
    }.items():
        with pytest.raises(UsageError, match=f"{name}.*{cause}"):
            source_at(tmp_path / name)
