import contextlib
import io
import os
import random

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.lmdb import source as lmdb_source
from tests.beam_pipelines.sources.reading import (
    CORPUS_LABELS,
    entries_of,
    image,
    overwrite,
    samples_of,
    source_at,
    write_lmdb,
)

IMAGES = {b"%04d" % number: image(number) for number in range(300)}


def test_lsun_is_24_unlabelled_webps(corpus):
    source = source_at(corpus / "lmdb/lsun")
    assert {entry.label for entry in entries_of(source)} == {None}
    assert [Image.open(io.BytesIO(sample.data)).format for sample in samples_of(source).values()] == [
        "WEBP"
    ] * 24


def test_caffe_has_the_pixels_of_the_hdf5_file(corpus):
    source = source_at(corpus / "lmdb/caffe")
    assert [entry.label for entry in entries_of(source)] == CORPUS_LABELS
    with h5py.File(corpus / "hdf5/groups_nhwc.h5") as file:
        np.testing.assert_array_equal(
            [sample.pixels for sample in samples_of(source).values()], file["train/data"]
        )


def test_the_corpus_letters_are_refused(corpus):
    with pytest.raises(UsageError, match=r"not_images.* not a Caffe Datum.* no image file"):
        source_at(corpus / "lmdb/not_images")


@pytest.mark.parametrize("version", [0, 1])
def test_what_the_library_reads_we_read(tmp_path, monkeypatch, version):
    """A tree of three levels, with long values, rewritten and pruned over several transactions."""
    if version and int(lmdb.__version__.split(".")[0]) < 3:
        pytest.skip("this lmdb package cannot write LMDB 1.0 files")
    monkeypatch.setattr(lmdb_source, "PARTITION_LEAVES", 7)
    rng, png = random.Random(version), image()
    keys = [rng.randbytes(rng.randrange(1, 400)) for _ in range(3000)]
    with lmdb.open(str(tmp_path), 1 << 27, lock=False, **({"lib_version": 1} if version else {})) as database:
        for _ in range(4 + version):
            with database.begin(write=True) as txn:
                for key in rng.sample(keys, 1000):
                    txn.put(key, png + rng.randbytes(rng.choice([0, 1, 1701, 20_000])))
                for key in rng.sample(keys, 300):
                    txn.delete(key)
        with database.begin() as txn:
            expected = list(txn.cursor())
        assert database.stat()["depth"] >= 3
    source = source_at(tmp_path)
    samples = samples_of(source)
    assert [
        (key.encode(errors="surrogateescape"), sample.data) for key, sample in samples.items()
    ] == expected
    stored = (tmp_path / "data.mdb").read_bytes()
    assert all(stored.startswith(sample.data, sample.origin.offset) for sample in samples.values())
    assert {key for key in keys[:200] if source.database.find(key)} == set(keys[:200]) & dict(expected).keys()
    assert len(list(source.partitions())) > 1
    assert os.listdir(tmp_path) == ["data.mdb"]


def test_datums_raw_grey_encoded_and_broken(tmp_path):
    png = image()
    write_lmdb(
        tmp_path,
        {
            b"bgr": b"\x08\x03\x10\x01\x18\x02\x22\x06" + bytes([1, 2, 3, 4, 5, 6]) + b"\x28\xac\x02",
            b"encoded": b"\x22" + bytes([len(png) & 127 | 128, len(png) >> 7]) + png + b"\x28\x02\x38\x01",
            b"grey": b"\x08\x01\x10\x02\x18\x01\x22\x02\x07\x09\x28\x00",
            b"short": b"\x08\x03\x10\x7f\x18\x7f\x22\x02\x07\x09\x28\x01",
        },
    )
    source = source_at(tmp_path)
    labels = [(entry.label, bool(entry.fault)) for entry in entries_of(source)]
    assert labels == [(300, False), (2, False), (0, False), (None, True)]
    samples = samples_of(source)
    assert samples["bgr"].pixels.tolist() == [[[5, 3, 1], [6, 4, 2]]]
    assert samples["grey"].pixels.tolist() == [[[7]], [[9]]]
    assert samples["encoded"].data == png
    assert (tmp_path / "data.mdb").read_bytes().startswith(png, samples["encoded"].origin.offset)


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_broken_page_loses_only_its_entries(tmp_path, filler):
    write_lmdb(tmp_path, IMAGES)
    stored, page = (tmp_path / "data.mdb").read_bytes(), os.sysconf("SC_PAGE_SIZE")
    start = stored.index(IMAGES[b"0199"]) // page * page
    overwrite(tmp_path / "data.mdb", start, filler * page)
    source = source_at(tmp_path)
    spared = {key.encode(): sample.data for key, sample in samples_of(source).items()}
    assert spared.items() < IMAGES.items()
    assert all(IMAGES[key] in stored[start : start + page] for key in IMAGES.keys() - spared.keys())
    assert [entry.key for entry in entries_of(source) if entry.fault] == [f"@{start}"]


def test_truncation_loses_only_the_values_past_the_end(tmp_path):
    write_lmdb(tmp_path, {key: IMAGES[key] + bytes(40_000) for key in list(IMAGES)[:10]})
    os.truncate(tmp_path / "data.mdb", (tmp_path / "data.mdb").read_bytes().index(IMAGES[b"0007"]) + 100)
    assert [entry.key for entry in entries_of(source_at(tmp_path)) if entry.fault] == ["0007", "0008", "0009"]
    os.truncate(tmp_path / "data.mdb", 2 * os.sysconf("SC_PAGE_SIZE"))
    with pytest.raises(UsageError, match=r"data\.mdb is cut short"):
        source_at(tmp_path)


def test_random_damage_to_the_tree_spares_most_entries(tmp_path):
    write_lmdb(tmp_path, IMAGES)
    stored, page, rng = (tmp_path / "data.mdb").read_bytes(), os.sysconf("SC_PAGE_SIZE"), random.Random(0)
    spared = []
    for _ in range(60):
        (tmp_path / "data.mdb").write_bytes(stored)
        place = rng.randrange(0, len(stored), page) + rng.choice(
            [rng.randrange(60), page - rng.randrange(400)]
        )
        overwrite(tmp_path / "data.mdb", place, rng.randbytes(8))
        with contextlib.suppress(UsageError):
            spared.append(len(samples_of(source_at(tmp_path))))
    assert sum(count >= 240 for count in spared) >= 50


@pytest.mark.parametrize(
    ("values", "message"),
    [({}, "empty database"), ({b"label-1": b"a", b"num-samples": b"1"}, "no keys of images")],
)
def test_other_databases_are_refused(tmp_path, values, message):
    write_lmdb(tmp_path, values)
    with pytest.raises(UsageError, match=message):
        source_at(tmp_path)


@pytest.mark.parametrize("in_main", [0, 300])
def test_a_named_database_is_refused_by_its_name_unless_it_is_excluded(tmp_path, in_main):
    write_lmdb(tmp_path / "db", dict(list(IMAGES.items())[:in_main]))
    with lmdb.open(str(tmp_path / "db"), max_dbs=2) as database:
        named = database.open_db(b"val")
        with database.begin(write=True, db=named) as txn:
            txn.put(b"0", image())
    with pytest.raises(UsageError, match="holds 'val', a named database"):
        entries_of(source_at(tmp_path / "db"))
    if in_main:
        assert [entry.key.encode() for entry in entries_of(source_at(tmp_path / "db", exclude=("val",)))] == [
            *IMAGES
        ]
