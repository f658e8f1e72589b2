import numpy as np
import pytest

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.base import Entry
from beam_pipelines.sources.tfrecords import dataset
from tests.beam_pipelines.layouts.datasets import CLASSES, Packed, write
from tests.beam_pipelines.sources.reading import Planned, entries_of, overwrite, samples_of
from tests.beam_pipelines.sources.tfrecords.writing import opened, stands_at_its_origin
from tests.inputs import Listed, image_bytes
from tests.outputs import convert, tf_records
from transforms.sample import Sample

HEADER = {"total", "classes", "emb_shape", "use_fp16", "header"}
KEYS = [f"k{number}" for number in range(40)]


class Rich(Listed):
    """Samples with every feature that a dataset can have."""

    def __init__(self, keys=KEYS, class_names=("zebra", "ant", "unused")):
        splits = ["val" if number % 4 == 3 else "train" for number in range(len(keys))]
        super().__init__([Entry(key, n % 2, splits[n], n) for n, key in enumerate(keys)], class_names)

    def read(self, partition, entries):
        for key, _, _, number, *_ in entries:
            attributes, embedding = np.float32([number, 0.5]), np.float16([number, 1, 2])
            yield Sample(
                key, image_bytes(number), text=f"é{number}", attributes=attributes, embedding=embedding
            )


def records(tf, folder, split="train"):
    found = tf_records(tf, folder, split)
    return [{name: one[name] for name in one.keys() - HEADER} for one in found]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    convert(Rich(), folder, num_shards=2)
    return folder


@pytest.mark.parametrize("header", ["first", "separate", "none"])
def test_resharding_keeps_every_feature_and_the_order(tf, original, tmp_path, monkeypatch, header):
    monkeypatch.setattr(dataset, "PARTITION_BYTES", 4000)
    stored = convert(Rich(), tmp_path / "in", num_shards=3, header=header)
    manifest = convert(tmp_path / "in", tmp_path / "out", num_shards=5, order="source")
    assert (manifest.samples, manifest.classes) == (40, ["zebra", "ant", "unused"])
    assert manifest.embedding.dtype == "float16"
    for split in ("train", "val"):
        assert records(tf, tmp_path / "out", split) == records(tf, original, split)
    assert records(tf, original)[0].keys() >= {"text", "attributes", "embedding", "label"}

    shard = opened(tmp_path / "in/val-00000-of-00003.tfrecord")
    assert Planned(shard).classes == manifest.classes
    assert len(entries_of(shard)) == stored.splits["val"].shards[0].records
    for key, sample in samples_of(shard).items():
        number = int(key[1:])
        assert (sample.data, sample.text) == (image_bytes(number), f"é{number}")
        assert (sample.attributes.tolist(), sample.embedding.tolist()) == ([number, 0.5], [number, 1, 2])


@pytest.mark.parametrize("every", [1, 3, 20])
def test_any_entries_can_be_read_and_point_at_their_bytes(tmp_path, every):
    convert(Rich(), tmp_path, num_shards=1)
    samples = samples_of(opened(tmp_path), every)
    assert len(samples) == len(range(0, 30, every)) + len(range(0, 10, every))
    for name, sample in samples.items():
        assert sample.data == image_bytes(int(name.partition(":k")[2]))
        assert stands_at_its_origin(sample)


def test_raw_records_come_as_they_are_stored(tf, tmp_path):
    convert(Rich(KEYS[:3]), tmp_path, encoding="raw")
    samples = samples_of(opened(tmp_path)).values()
    assert [sample.data for sample in samples] == [one["image"] for one in records(tf, tmp_path)]
    assert {(one.format, one.height, one.width, one.channels) for one in samples} == {("raw", 16, 24, 3)}


def test_resizing_and_merging(tf, original, tmp_path):
    convert(Rich(["other0", "other1"], ("ant", "bee")), tmp_path / "other")
    manifest = convert([original, tmp_path / "other"], tmp_path / "out", size=8)
    written = records(tf, tmp_path / "out")
    names = {one["key"]: manifest.classes[one["label"]] for one in written}
    assert [names[key] for key in ("k0", "k1", "other0", "other1")] == ["zebra", "ant", "ant", "bee"]
    assert (len(written), {one["width"] for one in written}) == (32, {8})


def test_datasets_that_both_count_from_zero_are_not_merged_unasked(tmp_path):
    for name in "ab":
        convert(Rich([f"{name}0", f"{name}1"], None), tmp_path / name)
    with pytest.raises(UsageError, match="--overlapping_labels"):
        convert([tmp_path / "a", tmp_path / "b"], tmp_path / "out")


@pytest.fixture(scope="module")
def with_views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    convert(Rich(KEYS[:7]), folder, views=3, num_shards=2, ops="random_crop(8)")
    return folder


def test_the_views_of_an_image_are_one_group_across_shards(with_views):
    source = opened(with_views)
    groups = {}
    for partition in source.partitions():
        entries = list(source.scan(partition))
        for entry, sample in zip(entries, source.read(partition, entries), strict=True):
            if entry.split == "train":
                groups.setdefault(entry.group, []).append((entry.key, sample.view))
    expected = [[(f"k{number}", view) for view in range(3)] for number in (0, 1, 2, 4, 5, 6)]
    assert sorted(map(sorted, groups.values())) == expected


def test_resharding_keeps_the_keys_and_the_order_of_views(tf, with_views, tmp_path):
    convert(with_views, tmp_path, num_shards=1, order="source")
    assert records(tf, tmp_path) == records(tf, with_views)


def test_each_damaged_or_lost_record_is_one_reject(tmp_path):
    convert(Rich(), tmp_path, num_shards=1)
    shard = tmp_path / "train-00000-of-00001.tfrecord"
    offsets = np.loadtxt(tmp_path / "index/train-00000-of-00001.idx", int)[:, 0].tolist()
    overwrite(shard, offsets[5] - 20, bytes(40))
    shard.write_bytes(shard.read_bytes()[: offsets[28] + 3])
    source = opened(tmp_path)
    assert [entry.offset for entry in entries_of(source) if entry.fault] == [4, 5, 28, 29]
    assert len(samples_of(source)) == 36
    shard.unlink()
    with pytest.raises(UsageError, match=r"00001\.tfrecord is missing"):
        opened(tmp_path)


def test_a_manifest_of_another_tool_is_not_ours_and_a_damaged_one_is_named(original, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "an app"}')
    assert opened(tmp_path) is None
    (tmp_path / "manifest.json").write_bytes((original / "manifest.json").read_bytes()[:200])
    with pytest.raises(UsageError, match=r"manifest\.json is damaged"):
        opened(tmp_path)


def test_the_shards_of_a_glob_share_one_reading_of_their_manifest(tmp_path):
    write(Packed(), tmp_path, "default", num_shards=2)
    first, second = (dataset.dataset_holding(str(path)) for path in tmp_path.glob("train-*"))
    assert first is second and list(first.classes) == CLASSES
    assert dataset.dataset_holding(str(tmp_path / "other.tfrecord")) is None
    write(Packed(labelled=False), tmp_path, "default", num_shards=2, seed=1, overwrite=True)
    assert dataset.dataset_holding(str(next(tmp_path.glob("train-*")))).classes == []
