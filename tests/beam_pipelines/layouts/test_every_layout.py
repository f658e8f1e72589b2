"""What holds for every layout: our own tools read it back, and the guarantees are kept."""

import shutil

import numpy as np
import pytest

from beam_pipelines import open_dataset
from beam_pipelines.cli import info, verify
from beam_pipelines.errors import DamageError, UsageError
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.format.staging import loose_files
from beam_pipelines.layouts import LAYOUTS
from beam_pipelines.options import Options
from beam_pipelines.reading.verify import find_damage
from tests.beam_pipelines.layouts.datasets import CLASSES, TRAIN, Annotated, Packed, columns_of, pixels, write
from tests.outputs import contents, convert, rejects

KINDS = {name: {"layout": name} for name in LAYOUTS} | {"gzip": {"layout": "default", "compression": "gzip"}}
WITH_EMBEDDINGS = ("default", "distill", "distill_npz", "tfds", "webdataset", "parquet", "array_record")
WITHOUT_COLUMNS = ("distill_npz", "stylegan", "png_pyramid", "stylegan_zip", "recordio")
SOURCE = Annotated(format="PNG")


@pytest.fixture(scope="module", params=KINDS)
def written(request, tmp_path_factory):
    flags = KINDS[request.param]
    return write(SOURCE, tmp_path_factory.mktemp(request.param), **flags), flags


def assert_is_the_source(dataset, layout):
    assert [record.key for record in dataset] == [f"k{number}" for number in TRAIN]
    assert dataset.classes == CLASSES
    assert dataset.manifest.object_names() == SOURCE.object_names
    assert dataset.manifest.schema == SOURCE.schema
    for record, number in zip(dataset, TRAIN, strict=True):
        assert (record.label, record.text) == (number % 3, f"é{number}")
        np.testing.assert_array_equal(record.attributes, np.float32([number, 0.1]))
        np.testing.assert_equal(record.columns, columns_of(number))
        error = np.abs(record.pixels().astype(int) - pixels(SOURCE.image(number))).mean()
        assert error < 10 if layout == "imagenet" else error == 0
        if layout in WITH_EMBEDDINGS:
            assert (record.embedding.tolist(), record.embedding.dtype) == ([number, 1, 2], np.float16)
        else:
            assert record.embedding is None


def test_open_dataset_gives_back_every_field(written):
    folder, flags = written
    dataset = open_dataset(folder)
    assert_is_the_source(dataset, flags["layout"])
    assert (dataset[7].key, dataset[7].image) == (f"k{TRAIN[7]}", list(dataset)[7].image)
    assert [record.key for record in open_dataset(folder, "validation")] == ["k3", "k7", "k11", "k15"]
    says_so = any("embeddings were left out" in notice for notice in dataset.manifest.notices)
    assert says_so == (flags["layout"] not in WITH_EMBEDDINGS)
    says_so = any("no place for age, blob" in notice for notice in dataset.manifest.notices)
    assert says_so == (flags["layout"] in WITHOUT_COLUMNS)


def test_it_is_an_input(written, tmp_path):
    folder, flags = written
    assert_is_the_source(open_dataset(write(folder, tmp_path, "default")), flags["layout"])


def test_verify_and_info_accept_it(written, capsys):
    folder, flags = written
    assert verify.run([str(folder)]) == 0
    assert capsys.readouterr().out == "OK: 16 records in 2 shards.\n"
    assert info.run([str(folder)]) == 0
    assert f"layout {flags['layout']}," in capsys.readouterr().out


def test_every_file_is_known_and_its_damage_or_loss_is_found(written, tmp_path):
    folder = shutil.copytree(written[0], tmp_path / "copy")
    root, manifest = str(folder), read_manifest(str(folder))
    loose = [file for shard in manifest.all_shards() for file in loose_files(root, shard)]
    assert sorted(file.file for file in (*manifest.all_files(), *loose)) == sorted(
        contents(folder).keys() - {"manifest.json"}
    )
    assert not any(file.file in (folder / "manifest.json").read_text() for file in loose)
    for file in (file for file in (*manifest.all_files(), *loose[-2:]) if file.bytes):
        data = bytearray(sound := (folder / file.file).read_bytes())
        data[len(data) // 2] ^= 1
        (folder / file.file).write_bytes(data)
        assert f"{file.file}: the file fails its checksum" in list(find_damage(root, manifest))
        (folder / file.file).unlink()
        assert f"{file.file}: the file is missing" in list(find_damage(root, manifest))
        (folder / file.file).write_bytes(sound)


def test_a_damaged_record_is_never_given_out(written, tmp_path):
    dataset = open_dataset(folder := shutil.copytree(written[0], tmp_path / "copy"))
    path = folder / dataset.manifest.splits["train"].shards[0].file
    data = path.read_bytes()
    at = max(data.find(open_dataset(folder)[0].image), 0) + 200
    path.write_bytes(data[:at] + bytes(8) + data[at + 8 :])
    with pytest.raises(DamageError, match=path.name):
        list(dataset)


def test_the_same_job_writes_the_same_bytes(written):
    folder, flags = written
    before = contents(folder)
    assert contents(write(SOURCE, folder, overwrite=True, **flags)) == before


def test_overwrite_removes_all_that_we_wrote_and_nothing_else(written, tmp_path):
    folder = shutil.copytree(written[0], tmp_path / "copy")
    deepest = max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: len(path.parts))
    (mine := deepest.with_name("notes.txt")).write_text("mine")
    write(Packed(2), folder, "default", overwrite=True)
    fresh = write(Packed(2), tmp_path / "fresh", "default")
    assert contents(folder) == contents(fresh) | {str(mine.relative_to(folder)): b"mine"}
    assert all(any(path.iterdir()) for path in folder.rglob("*") if path.is_dir())


def test_a_layout_travels_through_beam(tmp_path):
    convert(SOURCE, tmp_path / "beam", layout="png_pyramid", order="source")
    assert contents(tmp_path / "beam") == contents(write(SOURCE, tmp_path / "hand", "png_pyramid"))


def test_the_help_names_every_layout():
    help = next(flag.help for name, flag, _ in Options().flags() if name == "layout")
    assert all(name in help for name in LAYOUTS)


@pytest.mark.parametrize(
    ("layout", "flags", "reason"),
    [
        ("distill", {"num_shards": 2}, "--num_shards 2 .* one piece"),
        ("distill", {"header": "separate"}, "--header separate .* first sample"),
        ("distill_npz", {"encoding": "raw"}, "--encoding raw .* only jpeg or png"),
        ("kaggle", {"no_labels": True}, "--no_labels .* needs a label"),
        ("kaggle", {"teacher": "model.onnx"}, "--teacher .* no place for embeddings"),
        ("stylegan", {"shard_size": "1MB"}, "--shard_size .* one piece"),
        ("stylegan", {"encoding": "jpeg"}, "--encoding jpeg .* only raw"),
        ("stylegan", {"size": 24}, "power of two.* 24x24.* --size 16"),
        ("png_pyramid", {"ops": "center_crop(16, 8)"}, "squares.* 16x8.* --size 8"),
        ("stylegan_zip", {"channels": 4}, "--channels 4 .* only 1 or 3"),
        ("imagenet", {"header": "first"}, "--header first .* knows no header"),
        ("stylegan_zip", {"text_column": "caption"}, "--text_column .* no place for text"),
        ("recordio", {"keep_columns": "all"}, "--keep_columns .* no place for .*columns"),
        ("recordio", {"num_shards": 2}, "--num_shards 2 .* one piece"),
        ("webdataset", {"encoding": "raw"}, "--encoding raw .* only jpeg or png or webp"),
        ("default", {"encoding": "float32"}, "needs --layout floats"),
        ("floats", {"encoding": "float32", "size": 8}, "--size works on pixels"),
        ("tfds", {"compression": "gzip"}, "--compression gzip .* does not unpack"),
    ],
)
def test_flags_that_the_reader_cannot_honour_are_refused_before_any_work(tmp_path, layout, flags, reason):
    with pytest.raises(UsageError, match=reason):
        write(SOURCE, tmp_path / "out", layout, **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("layout", ["stylegan", "floats"])
def test_mixed_sizes_are_refused_before_any_work_and_a_stray_is_rejected(tmp_path, layout):
    with pytest.raises(UsageError, match="one size, here 16x16, but .* 32x32.* --size 16"):
        write(Packed(odd=range(5)), tmp_path / "out", layout)
    assert not (tmp_path / "out").exists()
    write(Packed(odd=[0]), tmp_path / "out", layout)
    assert rejects(tmp_path / "out") == {
        "k0": "32x32, where the layout needs one size, here 16x16 (add --size)"
    }


def test_sizes_from_a_step_of_ones_own_are_checked_too(tmp_path):
    def shrink(sample):
        return sample.with_pixels(sample.pixels[:8, :8]) if sample.key == "k1" else sample

    with pytest.raises(UsageError, match="k0 is 16x16x3 and k1 is 8x8x3"):
        convert(Packed(), tmp_path, layout="stylegan_zip", order="source", steps=[shrink])
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize(
    ("layout", "source", "remedy"),
    [
        ("distill", Packed(embeddings=None), "--teacher"),
        ("object_detection", Packed(), "--annotations"),
        ("imagenet", Packed(labelled=False), "--label_file"),
    ],
)
def test_an_input_without_what_the_reader_needs_is_refused(tmp_path, layout, source, remedy):
    with pytest.raises(UsageError, match=remedy):
        write(source, tmp_path, layout)


def test_a_converted_dataset_can_be_split_by_a_column_and_keeps_them_all(tmp_path):
    class Patients(Annotated):
        def scan(self, partition):
            return (entry._replace(split=None) for entry in super().scan(partition))

        def read(self, partition, entries):
            return (
                each.with_columns(id=2**62 + int(each.key[1:]) // 4)
                for each in super().read(partition, entries)
            )

    first = write(Patients(), tmp_path / "first", "parquet")
    write(first, tmp_path / "second", "default", group_column="id", split="train=0.5,val=0.5")
    train, val = (list(open_dataset(tmp_path / "second", split)) for split in ("train", "val"))
    ids = [{record.columns["id"] - 2**62 for record in records} for records in (train, val)]
    assert (len(ids[0]), len(ids[1]), ids[0] | ids[1]) == (2, 2, {0, 1, 2, 3})
    assert all(record.columns.keys() == columns_of(int(record.key[1:])).keys() for record in train + val)
    assert open_dataset(tmp_path / "second").manifest.unused == []


def test_spelling_out_a_default_is_the_same_job(tmp_path):
    before = contents(write(SOURCE, tmp_path, "stylegan"))
    assert (
        contents(write(SOURCE, tmp_path, "stylegan", header="none", encoding="raw", num_shards=1)) == before
    )
