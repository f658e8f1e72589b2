import itertools
import os

import h5py
import numpy as np
import pytest

from beam_pipelines import open_dataset
from beam_pipelines.errors import UsageError
from beam_pipelines.sources.arrays import source as arrays
from tests.beam_pipelines.sources.reading import (
    CORPUS_LABELS,
    Planned,
    entries_of,
    overwrite,
    pixels,
    samples_of,
    source_at,
    write_hdf5,
)
from tests.beam_pipelines.stages.by_hand import job_for, run_stages

IMAGES = pixels(0, 20, 6, 5, 3)
LABELS = np.arange(20) % 4


@pytest.fixture
def path(tmp_path):
    return tmp_path / "set.h5"


def all_pixels(source, **options):
    return np.stack([sample.pixels for sample in samples_of(source, **options).values()])


def labels_of(input, **flags):
    return Planned(input, **flags).labels


def test_the_corpus_files_hold_the_same_24(corpus):
    groups, pyramid = (source_at(corpus / "hdf5" / name) for name in ("groups_nhwc.h5", "pyramid_nchw.h5"))
    assert [entry.split for entry in entries_of(groups)] == ["test"] * 6 + ["train"] * 24
    assert labels_of(groups)[6:] == labels_of(pyramid) == CORPUS_LABELS
    with h5py.File(corpus / "hdf5/groups_nhwc.h5") as file:
        np.testing.assert_array_equal(all_pixels(groups)[6:], file["train/data"])
        np.testing.assert_array_equal(all_pixels(pyramid), file["train/data"])


@pytest.mark.parametrize(
    ("stored", "axes", "expected"),
    [
        (IMAGES, None, IMAGES),
        (IMAGES.transpose(0, 3, 1, 2), None, IMAGES),
        (IMAGES[..., 0], None, IMAGES[..., :1]),
        (IMAGES.transpose(1, 2, 3, 0), "HWCN", IMAGES),
        (IMAGES[:, :3], "NHWC", IMAGES[:, :3]),
    ],
)
@pytest.mark.parametrize("every", [1, 7])
def test_axis_orders(path, stored, axes, expected, every):
    write_hdf5(path, {"anything": stored})
    np.testing.assert_array_equal(all_pixels(source_at(path, axes=axes), every=every), expected[::every])


@pytest.mark.parametrize(
    "stored", [LABELS, LABELS[:, None], LABELS.astype("f4"), np.eye(4)[LABELS], np.eye(4, dtype=bool)[LABELS]]
)
@pytest.mark.parametrize("in_sibling", [False, True])
def test_integer_and_one_hot_labels(path, stored, in_sibling):
    write_hdf5(path, {"images": IMAGES} | ({} if in_sibling else {"labels": stored}))
    if in_sibling:
        np.save(path.with_name("set-labels.npy"), stored)
    source = source_at(path)
    assert labels_of(source) == LABELS.tolist()
    assert len(source.files) == 1 + in_sibling


def test_text_labels_and_class_names(path):
    write_hdf5(path, {"x": IMAGES[:2], "y": ["größe", "cat"]})
    assert Planned(path).names == ["größe", "cat"]
    write_hdf5(path, {"x": IMAGES[:2], "y": [1, 0], "class_names": [b"dog", b"cat"]})
    assert Planned(path).names == ["cat", "dog"]


@pytest.mark.parametrize("row", [[0, 0, 0, 0], [0.9, 0.1, 0, 0], [0, 2, 0, 0], [1, np.nan, 0, 0]])
def test_a_row_that_is_not_one_hot_is_a_reject(path, row):
    labels = np.eye(4)[LABELS]
    labels[5] = row
    write_hdf5(path, {"data": IMAGES, "labels": labels})
    assert list(Planned(path).rejects) == ["5"]


@pytest.mark.parametrize("labels", [pixels(1, 20, 6) % 2, np.vstack([np.eye(4)[LABELS[1:]], [1, 1, 0, 0]])])
def test_multi_hot_labels_are_attributes(path, labels):
    found = Planned(write_hdf5(path, {"data": IMAGES, "labels": labels}))
    assert found.labels == [None] * 20
    np.testing.assert_array_equal(found.of("attributes"), labels)
    assert [role.columns for role in found.plan.roles if role.role == "attributes"] == [("labels",)]


@pytest.mark.parametrize(
    ("images", "labels"),
    [("{}/data", "{}/labels"), ("X_{}", "y_{}"), ("images/{}", "labels/{}"), ("{}_img", "{}Labels")],
)
def test_splits_from_groups_and_names(path, images, labels):
    content = {"train": (IMAGES[:2], [5, 6]), "val": (IMAGES[2:4], [7, 8])}
    write_hdf5(
        path,
        {
            name.format(split): array
            for split in content
            for name, array in zip((images, labels), content[split], strict=True)
        },
    )
    source = source_at(path)
    assert [entry.key for entry in entries_of(source)] == ["0", "1", "0", "1"]
    assert Planned(path).placed == [("train", 5), ("train", 6), ("val", 7), ("val", 8)]
    np.testing.assert_array_equal(all_pixels(source), IMAGES[:4])


def test_flags_settle_what_names_do_not(path):
    write_hdf5(
        path, {"left": IMAGES, "right": IMAGES[::-1], "fine_labels": LABELS, "coarse_labels": LABELS // 2}
    )
    with pytest.raises(UsageError, match=r"(?s)--label_column coarse_labels.*--label_column fine_labels"):
        Planned(path, image_dataset="right")
    found = Planned(path, image_dataset="right", label_dataset="coarse_labels")
    np.testing.assert_array_equal(found.of("pixels"), IMAGES[::-1])
    assert found.labels == (LABELS // 2).tolist()
    write_hdf5(path, {"a/data": IMAGES[:1], "a/labels": [3], "b/data": IMAGES[:1]})
    assert Planned(path, image_dataset="data").placed == [("a", 3), ("b", -1)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"left": IMAGES, "right": IMAGES}, {}, "--image_dataset right"),
        ({"a/data": IMAGES, "b/data": IMAGES}, {}, "--image_dataset b/data"),
        ({"data": IMAGES}, {"image_dataset": "date"}, "Did you mean data?"),
        ({"data": IMAGES[:, :3]}, {}, "--axes NCHW"),
        ({"data": IMAGES[0]}, {}, "--axes HWN"),
        ({"data": IMAGES}, {"axes": "NCHW"}, "--axes NCHW does not fit"),
        (
            {"images": IMAGES / 25, "masks": IMAGES[..., 0]},
            {},
            "images (float64 [20, 6, 5, 3]) starts with values from",
        ),
        ({"data": IMAGES.reshape(20, -1)}, {}, "flattened"),
        ({"data": IMAGES[:0]}, {}, "only empty ones"),
        ({"data": IMAGES, "labels": LABELS[1:]}, {}, "one label for each of the 20 images"),
    ],
)
def test_doubt_is_refused_with_the_remedy(path, content, options, message):
    with pytest.raises(UsageError) as caught:
        Planned(write_hdf5(path, content), **options)
    assert message in str(caught.value)
    assert str(path) in str(caught.value)


def test_work_is_cut_only_between_chunks_and_each_is_read_once(path, monkeypatch):
    monkeypatch.setattr(arrays, "PARTITION_ROWS", 13)
    source = source_at(write_hdf5(path, {"data": IMAGES}, chunks=(6, 3, 5, 1), compression="gzip"))
    assert [len(list(source.scan(partition))) for partition in source.partitions()] == [12, 8]
    cuts = [
        after.key for before, after in itertools.pairwise(entries_of(source)) if source.may_cut(before, after)
    ]
    assert cuts == ["6", "12", "18"]
    reads, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda self, at: reads.append(at[0]) or read(self, at))
    np.testing.assert_array_equal(all_pixels(source), IMAGES)
    assert reads == [slice(0, 6), slice(6, 12), slice(12, 18), slice(18, 20)]


def test_a_shuffled_job_reads_each_chunk_once(path, tmp_path, monkeypatch):
    images = pixels(0, 700, 64, 64, 3)
    write_hdf5(path, {"data": images}, chunks=(7, 32, 32, 1), compression="gzip")
    job = job_for(path, tmp_path / "out", encoding="raw", num_shards=3)
    job.work.claim()
    reads, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda self, at: reads.append(at[0]) or read(self, at))
    run_stages(job)
    chunks = [chunk for rows in reads for chunk in range(rows.start // 7, -(-rows.stop // 7))]
    assert sorted(chunks) == list(range(100))
    records = list(open_dataset(tmp_path / "out"))
    order = [int(record.key) for record in records]
    assert order != sorted(order) == list(range(700))
    np.testing.assert_array_equal([record.pixels() for record in records], images[order])


def test_chunks_too_big_to_hold_are_read_in_parts(path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_SLAB_BYTES", IMAGES.nbytes // 2)
    source = source_at(write_hdf5(path, {"data": IMAGES}, chunks=(20, 2, 2, 1), compression="gzip"))
    np.testing.assert_array_equal(all_pixels(source), IMAGES)
    assert "about 2 times" in source.notices[0]


def test_a_damaged_chunk_loses_only_its_rows(path):
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", data=IMAGES, chunks=(4, 6, 5, 3), compression="gzip")
        labels = file.create_dataset("labels", data=LABELS, chunks=(2,), compression="gzip")
        offsets = data.id.get_chunk_info(1).byte_offset, labels.id.get_chunk_info(8).byte_offset
    for offset in offsets:
        overwrite(path, offset + 2, b"\xff" * 6)
    source = source_at(path, stored_labels="classes")
    assert [entry.key for entry in entries_of(source) if entry.fault] == ["16", "17"]
    assert [key for key, sample in samples_of(source).items() if sample.drop] == ["4", "5", "6", "7"]


def test_a_truncated_file_is_refused(path):
    write_hdf5(path, {"data": IMAGES})
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(UsageError, match=r"set\.h5 cannot be read as HDF5.*truncated"):
        source_at(path)
