import io
import os
import pickle
import random
import struct
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.recordio import framing, index
from beam_pipelines.sources.recordio import source as recordio
from tests.beam_pipelines.sources.reading import (
    CORPUS_LABELS,
    MAGIC,
    entries_of,
    image,
    overwrite,
    samples_of,
    source_at,
    write_recordio,
)

RECORDS = [(key, key % 3, image(key) + bytes(key % 4)) for key in range(20)]
ALIGNED = image() + bytes(-len(image()) % 4)
MAGIC_AS_FLOAT = struct.unpack("<f", MAGIC)[0]
BY_MXNET = {
    "scalar": [(key * 7 % 20, label, payload) for key, label, payload in RECORDS],
    "vector": [(key, [label, 0.5, key], payload) for key, label, payload in RECORDS],
    "split": [
        (0, 1, ALIGNED + MAGIC),
        (1, 2, ALIGNED + MAGIC * 3 + b"x" + MAGIC),
        (0xCED7230A, 3, ALIGNED),
        (3, [4, MAGIC_AS_FLOAT], ALIGNED + MAGIC + bytes(8) + MAGIC + b"end"),
        (4, 5, ALIGNED),
    ],
    "insightface": [(key + 1, [key // 10, 1], image(key)) for key in range(20)]
    + [(0, [21, 23], b""), (21, [1, 11], b""), (22, [11, 21], b"")],
}


@pytest.fixture(params=[52, 1000, 1 << 25])
def any_partition_size(request, monkeypatch):
    monkeypatch.setattr(recordio, "PARTITION_BYTES", request.param)
    monkeypatch.setattr(framing, "_BLOCK", 512)
    monkeypatch.setattr(index, "_BLOCK", 32)


@pytest.fixture(scope="module")
def written_by_mxnet(mxnet_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mxnet")
    files = {str(folder / name): records for name, records in BY_MXNET.items()}
    script = Path(__file__).with_name("write_with_mxnet.py")
    subprocess.run([mxnet_python, "-I", script], input=pickle.dumps(files), check=True)
    for name in BY_MXNET:
        os.link(folder / f"{name}.rec", folder / f"{name}_alone.rec")
    return folder


@pytest.mark.parametrize("ending", [".rec", "_alone.rec"])
@pytest.mark.parametrize("name", BY_MXNET)
def test_what_mxnet_writes_is_read_back_exactly(written_by_mxnet, name, ending, any_partition_size):
    source = source_at(written_by_mxnet / f"{name}{ending}")
    entries, samples = entries_of(source), samples_of(source)
    assert not source.notices
    images = [record for record in BY_MXNET[name] if record[2]]
    for (key, label, payload), entry in zip(images, entries, strict=True):
        vector = label if isinstance(label, list) else None
        sample = samples[str(key)]
        assert (entry.key, entry.label, sample.data) == (str(key), vector[0] if vector else label, payload)
        assert (None if sample.attributes is None else sample.attributes.tolist()) == vector
        assert (sample.origin is None) == (name == "split" and key != 4)


@pytest.mark.parametrize("name", ["insightface", "insightface_vector_labels", "plain", "split_records"])
def test_the_corpus_gives_the_24(corpus, name):
    source = source_at(corpus / "recordio" / name)
    entries = sorted(entries_of(source), key=lambda entry: int(entry.key))
    assert [entry.label for entry in entries] == CORPUS_LABELS
    assert not source.notices
    sizes = [Image.open(io.BytesIO(sample.data)).convert("L").size for sample in samples_of(source).values()]
    assert sizes == [(112, 112)] * 24


def test_a_sparse_read_points_at_the_bytes_in_the_file(tmp_path):
    write_recordio(tmp_path / "a.rec", RECORDS)
    stored = (tmp_path / "a.rec").read_bytes()
    samples = samples_of(source_at(tmp_path / "a.rec"), every=3)
    assert [sample.data for sample in samples.values()] == [payload for *_, payload in RECORDS[::3]]
    for sample in samples.values():
        assert sample.origin.data is sample.data
        assert stored.startswith(sample.data, sample.origin.offset)


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("victim", [0, 7, 19])
@pytest.mark.parametrize(
    ("place", "damage"),
    [
        (0, b"????"),
        (4, b"\xff\xff\xff\x1f"),
        (4, b"\x00\x10\x00\x00"),
        (7, b"\x20"),
        (7, b"\x60"),
        (8, b"\xff" * 4),
    ],
    ids=["magic", "huge length", "long length", "first chunk", "last chunk", "vector length"],
)
def test_damage_loses_only_its_record(tmp_path, any_partition_size, has_index, victim, place, damage):
    offsets = write_recordio(tmp_path / "a.rec", RECORDS, has_index)
    overwrite(tmp_path / "a.rec", offsets[victim] + place, damage)
    source = source_at(tmp_path / "a.rec")
    assert {key: sample.data for key, sample in samples_of(source).items()} == {
        str(key): payload for key, _, payload in RECORDS if key != victim
    }
    (lost,) = (entry for entry in entries_of(source) if entry.fault)
    assert lost.key == (str(victim) if has_index else f"@{offsets[victim]}")
    assert f"bytes {offsets[victim]} to" in lost.fault


@pytest.mark.parametrize("extra", [0, 2, 6, 100])
def test_the_index_names_every_record_lost_to_truncation(tmp_path, any_partition_size, extra):
    offsets = write_recordio(tmp_path / "a.rec", RECORDS)
    os.truncate(tmp_path / "a.rec", offsets[15] + extra)
    entries = entries_of(source_at(tmp_path / "a.rec"))
    assert [(entry.key, "cut short" in (entry.fault or "")) for entry in entries] == [
        (str(key), key >= 15) for key in range(20)
    ]


def test_random_damage_never_touches_other_records(tmp_path, any_partition_size):
    rng = random.Random(0)
    for _ in range(25):
        offsets = write_recordio(tmp_path / "a.rec", RECORDS)
        start, size = rng.randrange(offsets[-1] - 700), rng.randrange(1, 700)
        overwrite(tmp_path / "a.rec", start, rng.choice([bytes(size), rng.randbytes(size)]))
        source = source_at(tmp_path / "a.rec")
        samples = samples_of(source)
        assert {str(key) for key in range(20)} <= {entry.key for entry in entries_of(source)}
        for (key, _, payload), begin, end in zip(RECORDS, offsets, [*offsets[1:], 1 << 30], strict=True):
            if end <= start or begin >= start + size:
                assert samples[str(key)].data == payload


def test_keys_come_from_the_index_then_from_ids_then_from_offsets(tmp_path):
    path = tmp_path / "a.rec"
    offsets = write_recordio(path, [(0, 1, image(1)), (0, 2, image(2))], index=False)
    assert list(samples_of(source_at(path))) == ["@0", f"@{offsets[1]}"]
    path.with_suffix(".idx").write_bytes(b"8\t0\r\n9\t%d" % offsets[1])
    assert list(samples_of(source_at(path))) == ["8", "9"]
    write_recordio(path, [(5, 1, image(3)), (6, 2, image(4))], index=False)
    source = source_at(path)
    assert list(samples_of(source)) == ["5", "6"]
    assert "a.idx does not list" in source.notices[0]


def test_fractional_labels_are_attributes(tmp_path):
    write_recordio(tmp_path / "a.rec", [(0, 1.0, image()), (1, 2.5, image())])
    source = source_at(tmp_path / "a.rec")
    assert [(entry.label, entry.fault) for entry in entries_of(source)] == [(None, None)] * 2
    assert [sample.attributes.tolist() for sample in samples_of(source).values()] == [[1.0], [2.5]]
    assert "fractional" in source.notices[0]


def test_a_lone_odd_label_or_empty_image_is_a_reject(tmp_path):
    write_recordio(tmp_path / "a.rec", [*RECORDS, (20, float("nan"), image()), (21, 1, b"")])
    assert [entry.key for entry in entries_of(source_at(tmp_path / "a.rec")) if entry.fault] == ["20", "21"]
    assert len(samples_of(source_at(tmp_path / "a.rec", stored_labels="attributes"))) == 21


def test_a_wrong_header0_is_noticed_and_not_obeyed(tmp_path):
    write_recordio(tmp_path / "a.rec", [*RECORDS[1:], (0, [10, 12], b"")])
    source = source_at(tmp_path / "a.rec")
    assert len(samples_of(source)) == 19
    assert "number 9, but it is number 19" in source.notices[0]


def test_records_that_are_not_images_are_refused(tmp_path):
    write_recordio(tmp_path / "a.rec", [(0, 0, b"some text")])
    with pytest.raises(UsageError, match=r"a\.rec is RecordIO, but its records are not encoded images"):
        source_at(tmp_path / "a.rec")


def test_a_later_line_of_the_index_with_a_wrong_offset_renames_no_other_record(tmp_path):
    write_recordio(tmp_path / "a.rec", [(key, 0, image(key)) for key in range(95, 195)])
    lines = (tmp_path / "a.idx").read_text().splitlines()
    lines[5] = "100\t0"
    (tmp_path / "a.idx").write_text("\n".join(lines))
    assert [entry.key for entry in entries_of(source_at(tmp_path / "a.rec"))] == list(
        map(str, range(95, 195))
    )
