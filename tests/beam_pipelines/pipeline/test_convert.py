"""Whole jobs, judged by TensorFlow."""

import io
import json
import os
from collections import Counter

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.test_pipeline import TestPipeline
from PIL import Image

from beam_pipelines import JobError, LocalRunner, ReadSamples, UsageError, WriteShards, open_dataset, open_job
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import contents, convert, rejects, run_command, tf_examples, tf_records
from transforms import Apply, Crop, Decode, Encode, Resize


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "photos", {"cat": 12, "dog": 11})
    return tmp_path / "photos"


def test_a_fixed_feature_spec_reads_every_record_and_finds_the_source_bytes(tf, photos, out):
    convert(photos, out, num_shards=3)
    spec = {name: tf.io.FixedLenFeature([], tf.string) for name in ("image", "format", "key")}
    spec |= {name: tf.io.FixedLenFeature([], tf.int64) for name in ("label", "height", "width", "channels")}
    shards = tf.data.TFRecordDataset(sorted(map(str, out.glob("*.tfrecord"))))
    records = list(shards.map(lambda record: tf.io.parse_single_example(record, spec)).as_numpy_iterator())
    assert {record["key"].decode(): record["image"] for record in records} == contents(photos)
    assert len(records) == 23
    for record in records:
        assert record["label"] == (b"cat", b"dog").index(record["key"][:3])
        assert [record[name] for name in ("format", "height", "width", "channels")] == [b"jpeg", 16, 24, 3]


def test_the_output_holds_the_documented_files_and_nothing_else(photos, out):
    convert(photos, out, num_shards=2)
    names = ["train-00000-of-00002", "train-00001-of-00002"]
    expected = {*(f"{name}.tfrecord" for name in names), *(f"index/{name}.idx" for name in names)}
    assert set(contents(out)) == expected | {
        "manifest.json",
        "rejects.jsonl",
        "index/origins.bin",
        "index/decisions.arrow",
    }
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["index"]
    assert [name for name, data in contents(out).items() if str(photos).encode() in data] == []


def test_the_first_record_of_each_shard_is_a_sample_that_describes_the_shard(tf, photos, out):
    convert(photos, out, num_shards=2, size=8, seed=7)
    first, *others = tf_examples(tf, out / "train-00001-of-00002.tfrecord")
    assert [first[name] for name in ("total", "classes", "emb_shape", "use_fp16")] == [[12], [2], [0], [0]]
    assert json.loads(first["header"][0]) == {
        "format_version": 1,
        "split": "train",
        "shard": 1,
        "num_shards": 2,
        "split_total": 23,
        "recipe": "center_crop|resize(8)",
        "seed": 7,
    }
    assert tf.io.decode_jpeg(first["image"][0]).shape == (8, 8, 3)
    assert len(others) == 11
    assert not any("total" in example for example in others)


@pytest.mark.parametrize(("header", "expected"), [("separate", [(True, False)]), ("none", [])])
def test_the_header_can_stand_alone_or_be_left_out(tf, photos, out, header, expected):
    convert(photos, out, header=header)
    examples = tf_examples(tf, out / "train-00000-of-00001.tfrecord")
    assert [("total" in each, "image" in each) for each in examples] == expected + [(False, True)] * 23
    dataset = open_dataset(out)
    keys = [each["key"][0].decode() for each in examples[-23:]]
    assert [record.key for record in dataset] == [dataset[number].key for number in range(23)] == keys


def test_the_index_gives_the_offset_and_size_of_each_record(tf, photos, out):
    convert(photos, out)
    payloads = tf.data.TFRecordDataset(str(out / "train-00000-of-00001.tfrecord")).as_numpy_iterator()
    sizes = [len(payload) + 16 for payload in payloads]
    expected = "".join(f"{sum(sizes[:number])} {size}\n" for number, size in enumerate(sizes))
    assert (out / "index" / "train-00000-of-00001.idx").read_text() == expected


def test_written_filtered_and_rejected_add_up_and_shards_stay_balanced(tf, photos, out):
    whole = image_bytes(1, (64, 64))
    damaged = {"cat/empty.jpg": b"", "cat/cut.jpg": whole[:-200], "dog/text.png": b"not an image"}
    write_files(photos, damaged | {"dog/tiny.jpg": image_bytes(2, (4, 4)), "dog/notes.txt": b"no sample"})
    convert(photos, out, ops="min_size(8)", num_shards=4)
    manifest = json.loads((out / "manifest.json").read_text())
    assert [manifest[name] for name in ("samples", "written", "filtered", "rejected")] == [27, 23, 1, 3]
    assert set(rejects(out)) == set(damaged)
    counts = [len(tf_examples(tf, path)) for path in sorted(out.glob("*.tfrecord"))]
    assert counts == [shard["records"] for shard in manifest["splits"]["train"]["shards"]]
    assert sorted(counts) == [5, 6, 6, 6]


def test_too_many_rejects_fail_the_job_and_a_higher_limit_finishes_it_from_the_runs(photos, out, monkeypatch):
    write_files(photos, {f"cat/bad{number}.jpg": b"" for number in range(11)})
    with pytest.raises(JobError, match="11 of 34 samples were rejected(?s:.*)--max_rejects 11"):
        convert(photos, out)
    assert not (out / "manifest.json").exists()
    monkeypatch.setattr("beam_pipelines.stages.reuse.read_batches", None)
    assert convert(photos, out, max_rejects="33%").rejected == 11


def test_a_job_with_no_record_left_fails(photos, out):
    with pytest.raises(JobError, match=r"No sample is left to write: 23 filtered by min_size\(99\)"):
        convert(photos, out, ops="min_size(99)")
    assert not (out / "manifest.json").exists()


def test_more_shards_than_records_gives_fewer_with_a_notice(photos, out):
    manifest = convert(photos, out, num_shards=50)
    assert [shard.records for shard in manifest.splits["train"].shards] == [1] * 23
    assert manifest.notices == ["The split train has records for only 23 shards."]


def test_shard_size_sets_the_number_of_shards(photos, out):
    convert(photos, out, encoding="raw", shard_size="10kB", header="none")
    sizes = [path.stat().st_size for path in out.glob("*.tfrecord")]
    assert len(sizes) == -(-sum(sizes) // 10_000) == 3


def test_the_seed_decides_the_order_and_source_order_is_by_name(tf, photos, tmp_path):
    def keys(name, **flags):
        assert convert(photos, tmp_path / name, **flags).order == flags.get("order", "shuffle")
        return [record["key"] for record in tf_records(tf, tmp_path / name)]

    in_order = keys("source", order="source", num_shards=3)
    assert in_order == sorted(contents(photos))
    assert keys("a") == keys("b", num_shards=5) != keys("c", seed=1) != in_order


def test_shards_are_the_same_bytes_with_one_worker_or_two_and_without_pointers(tmp_path):
    class_folders(tmp_path / "in", {"train/a": 150, "train/b": 150, "val/a": 20})
    write_files(tmp_path / "in", {"train/a/bad.jpg": b"", "train/b/other.bmp": image_bytes(1, format="BMP")})
    results = []
    for name, flags in [("one", ["1"]), ("two", ["2"]), ("copied", ["2", "--no-pointers"])]:
        arguments = ["--input", tmp_path / "in", "--output", tmp_path / name, "--num_shards=3"]
        assert run_command("convert", *arguments, "--direct_num_workers", *flags).returncode == 0
        results.append(contents(tmp_path / name))
    assert results[0] == results[1] == results[2]
    assert len(results[0]) == 16


def test_splits_share_one_class_list_and_a_split_without_labels_gets_minus_one(tf, tmp_path, out):
    class_folders(tmp_path / "in", {"train/10": 2, "train/9": 2, "val/10": 1, "val/100": 1, "test": 2})
    manifest = convert(tmp_path / "in", out)
    assert manifest.classes == ["9", "10", "100"]
    labels = {split: sorted(r["label"] for r in tf_records(tf, out, split)) for split in manifest.splits}
    assert labels == {"train": [0, 0, 1, 1], "test": [-1, -1], "val": [1, 2]}


def test_an_image_outside_the_class_folders_is_a_reject_unless_labels_are_off(tf, photos, out):
    write_files(photos, {"cover.jpg": image_bytes(0)})
    convert(photos, out)
    assert list(rejects(out)) == ["cover.jpg"]
    manifest = convert(photos, out, no_labels=True, overwrite=True)
    assert (manifest.written, manifest.classes) == (24, [])
    assert not any("label" in record for record in tf_records(tf, out))


def test_inputs_can_name_their_split_and_colliding_keys_get_its_prefix(tf, tmp_path, out):
    class_folders(tmp_path / "a", {"cat": 2})
    class_folders(tmp_path / "b", {"cat": 1})
    convert([tmp_path / "a", f"holdout={tmp_path / 'b'}"], out, order="source")
    assert [record["key"] for record in tf_records(tf, out)] == ["train/cat/000.jpg", "train/cat/001.jpg"]
    assert [record["key"] for record in tf_records(tf, out, "holdout")] == ["holdout/cat/000.jpg"]


def test_names_that_are_not_utf8_keep_their_bytes(tf, tmp_path, out):
    good, bad = os.fsdecode(b"caf\xe9/\xff.jpg"), os.fsdecode(b"caf\xe9/\xfe.jpg")
    try:
        write_files(tmp_path / "in", {good: image_bytes(0), bad: b""})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    convert(tmp_path / "in", out)
    assert [record["key"] for record in tf_records(tf, out)] == [open_dataset(out)[0].key] == [good]
    assert list(rejects(out)) == [bad]


def test_nearest_power_of_two_is_one_size_for_the_whole_dataset(tf, tmp_path, out):
    sides = [20, 60, 70, 80, 300]
    write_files(tmp_path / "in", {f"{side}.jpg": image_bytes(0, (side, side)) for side in sides})
    convert(tmp_path / "in", out, ops="resize_pow2")
    assert {tuple(tf.io.decode_jpeg(r["image"]).shape) for r in tf_records(tf, out)} == {(64, 64, 3)}


def test_an_output_inside_the_input_is_not_read_and_the_input_itself_is_refused(photos):
    convert(photos, photos / "out")
    write_files(photos, {"out/preview.jpg": image_bytes(0)})
    assert convert(photos, photos / "out", overwrite=True).classes == ["cat", "dog"]
    with pytest.raises(UsageError, match="holds files of the input"):
        convert(photos, photos / "cat")
    with pytest.raises(UsageError, match="is an input"):
        convert(photos, photos)


def invert_cats(sample):
    return sample.with_pixels(255 - sample.pixels) if sample.label == 0 else None


def test_a_users_function_can_change_and_filter_samples(tf, photos, out):
    manifest = convert(photos, out, steps=[invert_cats], encoding="png")
    assert (manifest.written, manifest.filtered_by) == (12, {"invert_cats": 11})
    for record in tf_records(tf, out):
        expected = 255 - np.asarray(Image.open(photos / record["key"])).astype(int)
        assert np.abs(np.asarray(Image.open(io.BytesIO(record["image"]))) - expected).max() <= 1


def test_the_public_transforms_compose_in_a_users_pipeline(tf, photos, out):
    with open_job(photos, out) as job:
        pipeline = TestPipeline(runner=LocalRunner(1))
        samples = pipeline | ReadSamples(job)
        for dofn in (Decode(), Crop(), Resize(8), Apply(invert_cats), Encode("png")):
            samples |= beam.ParDo(dofn)
        samples | WriteShards(job)
        counters = pipeline.run().metrics().query()["counters"]
    assert {each.key.metric.name: each.committed for each in counters} == {"records": 12, "filtered": 11}
    found = Counter((record["format"], record["width"], record["label"]) for record in tf_records(tf, out))
    assert found == {(b"png", 8, 0): 12}
