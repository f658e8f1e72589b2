"""WebDataset, Parquet and ArrayRecord, read by their own libraries."""

import io
import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from beam_pipelines import open_dataset
from beam_pipelines.layouts import parquet
from tests.beam_pipelines.layouts.datasets import (
    CLASSES,
    TRAIN,
    Annotated,
    Packed,
    columns_of,
    object_mask,
    pixels,
    write,
)
from tests.inputs import write_files
from tests.outputs import contents, convert

SOURCE = Annotated(format="PNG")


def test_the_webdataset_package_decodes_every_member(tmp_path):
    import webdataset

    write(SOURCE, tmp_path, "webdataset", num_shards=2)
    shards = webdataset.WebDataset(f"{tmp_path}/train-{{00000..00001}}-of-00002.tar", shardshuffle=False)
    samples = list(shards.decode("rgb8"))
    assert len({sample["__key__"] for sample in samples}) == 12
    for sample, number in zip(samples, TRAIN, strict=True):
        given, row = columns_of(number), sample["json"]
        np.testing.assert_array_equal(sample["png"], pixels(SOURCE.image(number)))
        assert (sample["cls"], sample["txt"], row["key"]) == (number % 3, f"é{number}", f"k{number}")
        assert (sample["embedding.npy"].tolist(), sample["embedding.npy"].dtype) == (
            [number, 1, 2],
            np.float16,
        )
        assert (row["id"], row["column/label"], row["tags"]) == (given["id"], given["label"], given["tags"])
        assert row["objects/box"] == given["objects/box"].tolist()
        assert (sample["mask.png"] == number).all()
        for each in range(number % 3):
            np.testing.assert_array_equal(sample[f"mask{each}.png"][..., 0] > 0, object_mask(each))


def test_numbers_that_json_lacks_are_null_for_others_and_exact_for_us(tmp_path):
    odd = [np.inf, -np.inf, np.nan, 1.5]

    class Odd(Packed):
        def read(self, partition, entries):
            for sample in super().read(partition, entries):
                columns = {"depth": np.inf, "grid": np.float32([odd]), "word": "Infinity"}
                yield sample.replace(attributes=np.float32(odd), columns=columns)

    dataset = open_dataset(write(Odd(1), tmp_path, "webdataset"))
    with tarfile.open(dataset.files[0]) as tar:
        row = json.load(tar.extractfile("000000000000.json"), parse_constant=pytest.fail)
    assert (row["depth"], row["grid"], row["word"]) == (None, [[None, None, None, 1.5]], "Infinity")
    json.loads(next(tmp_path.glob("index/*.records.jsonl")).read_text(), parse_constant=pytest.fail)
    (record,) = dataset
    np.testing.assert_array_equal([record.attributes, *record.columns["grid"]], [odd, odd])
    assert (record.columns["depth"], record.columns["word"]) == (np.inf, "Infinity")


def load_dataset(folder, asked="None", streaming=False):
    """What the expression `asked` gives, and the rows of each split."""
    script = f"""
import datasets, json, numpy, sys
splits = datasets.load_dataset(sys.argv[1], streaming={streaming})
features = splits["train"].features
rows = {{name: list(split) for name, split in splits.items()}}
print(json.dumps([{asked}, rows], default=lambda x: x.hex() if type(x) is bytes else numpy.array(x).tolist()))
"""
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder.parent / "cache")}
    command = [sys.executable, "-c", script, folder]
    return json.loads(subprocess.check_output(command, env=os.environ | offline, timeout=200))


@pytest.mark.frameworks
@pytest.mark.parametrize("streaming", [False, True])
def test_load_dataset_reads_every_member_of_tar_shards(tmp_path, streaming):
    class Mixed(Annotated):
        def image(self, number):
            return Packed(format="JPEG" if number == 14 else "PNG").image(number)

    source = Mixed()
    source.entries[3] = source.entries[3]._replace(split="train-dev")
    folder = write_files(tmp_path / "out", {"README.md": b"---\nlicense: mit\n---\nMine"})
    _, rows = load_dataset(write(source, folder, "webdataset", num_shards=2), streaming=streaming)
    assert {name: len(split) for name, split in rows.items()} == {
        "train": 12,
        "train_dev": 1,
        "validation": 3,
    }
    for row, number in zip(rows["train"], TRAIN, strict=True):
        given = columns_of(number)
        assert (row["png"] or row["jpg"]) == pixels(source.image(number)).tolist()
        assert (row["cls"], row["txt"], row["embedding.npy"]) == (number % 3, f"é{number}", [number, 1, 2])
        assert [row["json"][name] for name in ("id", "age", "tags")] == [
            *map(given.get, ("id", "age", "tags"))
        ]
        assert row["json"]["objects/keypoints"] == given["objects/keypoints"].tolist()
        assert row["mask.png"] == [[number] * 16] * 16
        assert row["mask1.png"] == ((object_mask(1) * 255).tolist() if number % 3 == 2 else None)


@pytest.mark.frameworks
def test_load_dataset_opens_the_folder_with_images_names_and_splits(tmp_path):
    folder = write(SOURCE, tmp_path / "out", "parquet", num_shards=3)
    names, rows = load_dataset(folder, '[features["label"].names, features["objects/label"].feature.names]')
    assert names == [CLASSES, ['a "cat"\n', "unused 1", "é"]]
    assert {name: len(split) for name, split in rows.items()} == {"train": 12, "validation": 4}
    for row, number in zip(rows["train"], TRAIN, strict=True):
        given = columns_of(number)
        assert row["image"] == pixels(SOURCE.image(number)).tolist()
        assert (row["label"], row["text"], row["embedding"]) == (number % 3, f"é{number}", [number, 1, 2])
        assert (row["id"], row["age"], row["blob"]) == (given["id"], given.get("age"), given["blob"].hex())
        assert (row["tags"], row["column/label"]) == (given["tags"], given["label"])
        assert row["objects/keypoints"] == given["objects/keypoints"].tolist()
        assert row["objects/mask"] == [(object_mask(each) * 255).tolist() for each in range(number % 3)]
        assert row["mask"] == [[number] * 16] * 16


def test_parquet_has_the_same_columns_in_every_row_group_and_shard(tmp_path, monkeypatch):
    class Uneven(Packed):
        def read(self, partition, entries):
            for sample in super().read(partition, entries):
                late = sample.key == "k14"
                yield sample.replace(text="\udcff" if late else None, columns={"rare": 1} if late else {})

    monkeypatch.setattr(parquet, "_GROUP_ROWS", 4)
    dataset = open_dataset(write(source := Uneven(), tmp_path, "parquet", num_shards=2))
    assert pq.ParquetFile(dataset.files[0]).num_row_groups == 2
    table = pq.read_table(dataset.files).to_pydict()
    assert (table["text"], table["rare"]) == ([None] * 11 + ["\\udcff"], [None] * 11 + [1])
    images = [source.image(number) for number in TRAIN]
    assert [image["bytes"] for image in table["image"]] == [record.image for record in dataset] == images
    assert [record.embedding[0] for record in dataset] == TRAIN


class Large(Packed):
    """Records that lie across the blocks of an ArrayRecord file, from none of them to several."""

    def image(self, number):
        file = io.BytesIO()
        side = (2, 60, 150, 300)[number % 3 + (number == 5)] + number
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)).save(
            file, "PNG"
        )
        return file.getvalue()


def test_grain_reads_array_record_at_random(tf, tmp_path):
    import grain

    dataset = open_dataset(write(source := Large(), tmp_path, "array_record", num_shards=2))
    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(dataset.files)).shuffle(seed=1)
    found = [tf.train.Example.FromString(records[index]).features.feature for index in range(len(records))]
    images = {f"k{number}": source.image(number) for number in TRAIN}
    assert {
        one["key"].bytes_list.value[0].decode(): one["image"].bytes_list.value[0] for one in found
    } == images
    assert {record.key: record.image for record in dataset} == images


def test_we_read_array_record_wherever_a_block_cuts_a_record(tmp_path):
    """The header of a block falls on each byte around the end of a record and the start of the next."""
    from beam_pipelines.format.staging import Staging, checksum_of
    from beam_pipelines.layouts import find_layout
    from beam_pipelines.layouts.base import Shard
    from beam_pipelines.layouts.catalogue import read_lines

    # With its chunk's 45 bytes, each is one short of a block.
    bodies = [bytes([number]) * (65512 - 45 - 1) for number in range(100)] + [b"a" * 127, b"b" * 128]
    layout, shard = find_layout("array_record"), Shard("train", 0, 1, 102, 102, 0, "", 0, "none", None)
    info = layout.write(shard, (b"{}\n" + body for body in bodies), Staging(str(tmp_path)))
    data = (tmp_path / info.file).read_bytes()
    lines = list(read_lines(str(tmp_path), info.companions[0]))
    assert [layout.stored(line, lambda at, size: data[at : at + size]) for line in lines] == bodies
    assert [line["crc32c"] for line in lines] == list(map(checksum_of, bodies))


def test_array_record_is_the_same_from_several_workers(tmp_path):
    from beam_pipelines import convert_dataset

    convert(SOURCE, tmp_path / "one", layout="array_record", num_shards=3)
    convert_dataset(
        SOURCE, tmp_path / "two", layout="array_record", num_shards=3, beam_args=["--direct_num_workers=2"]
    )
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
