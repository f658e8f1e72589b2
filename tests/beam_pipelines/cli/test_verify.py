import json
import random
from pathlib import Path

import pytest

from beam_pipelines import cli, open_dataset
from tests.inputs import class_folders
from tests.outputs import convert
from tests.transforms.images import photo, saved

SHARD = "train-00001-of-00002.tfrecord"


@pytest.fixture(params=["first", "separate"])
def out(tmp_path, request):
    class_folders(tmp_path / "in", {"a": 6, "b": 6})
    convert(tmp_path / "in", tmp_path / "out", num_shards=2, header=request.param)
    return tmp_path / "out"


@pytest.fixture
def verify(out, capsys):
    return lambda: (cli.run(["verify", str(out)]), capsys.readouterr().out)


def places(out):
    lines = (out / "index" / SHARD.replace("tfrecord", "idx")).read_text().splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def test_a_sound_dataset_passes(verify):
    assert verify() == (0, "OK: 12 records in 2 shards.\n")


def test_every_damaged_record_is_named_with_its_shard_and_offset(out, verify):
    sound, chance = (out / SHARD).read_bytes(), random.Random(0)
    for part in (0, 9, 30, -1):  # The length, its checksum, the data, its checksum.
        hit = sorted(chance.sample(list(enumerate(places(out))), 2))
        data = bytearray(sound)
        for _, (offset, size) in hit:
            data[offset + part % size] ^= 0x40
        (out / SHARD).write_bytes(data)
        status, report = verify()
        named = [line.rpartition(":")[0] for line in report.splitlines() if " at offset " in line]
        assert (status, named) == (1, [f"{SHARD}: record {n} at offset {offset}" for n, (offset, _) in hit])


@pytest.mark.parametrize("extra", [0, 5, 40])
def test_a_cut_shard_is_named_with_the_place_where_it_ends(out, verify, extra):
    offset, _ = places(out)[4]
    (out / SHARD).write_bytes((out / SHARD).read_bytes()[: offset + extra])
    status, report = verify()
    assert status == 1
    assert f"{SHARD}: record 4 at offset {offset}: the file ends" in report


@pytest.mark.parametrize("name", [SHARD, "index/train-00000-of-00002.idx", "rejects.jsonl"])
def test_a_missing_or_changed_file_is_named(out, verify, name):
    (out / name).write_bytes((out / name).read_bytes()[:-1] + b"!")
    assert f"{name}: the file " in verify()[1]
    (out / name).unlink()
    assert verify() == (1, f"{name}: the file is missing\nDamaged: 1 fault.\n")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(written=11), "do not add up"),
        (lambda manifest: manifest.update(written=11, rejected=1), "lists 0 rejects, not 1"),
        (lambda manifest: manifest.update(num_classes=3), "the header's classes"),
        (lambda manifest: manifest["splits"]["train"].update(records=13), "hold 12 records, not 13"),
        (lambda manifest: manifest["splits"]["train"]["shards"][0].update(records=7), "the file ends after"),
    ],
)
def test_wrong_counts_are_found(out, verify, change, message):
    manifest = json.loads((out / "manifest.json").read_text())
    change(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest))
    status, report = verify()
    assert status == 1
    assert message in report


def test_an_edited_class_name_is_damage_but_new_spacing_is_not(out, verify):
    content = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(content))
    assert verify()[0] == 0
    (out / "manifest.json").write_text(json.dumps(content | {"classes": ["a", "c"]}))
    status, report = verify()
    assert status == 1 and "manifest.json: the file fails its checksum" in report


@pytest.mark.parametrize(
    "dataset",
    sorted((Path(__file__).parents[2] / "promises/version_1_layouts").iterdir()),
    ids=lambda p: p.name,
)
def test_every_layout_decodes(dataset, capsys):
    assert cli.run(["verify", "--decode", str(dataset)]) == 0
    assert "every image decodes" in capsys.readouterr().out


def test_decoding_names_every_jpeg_that_stops_tensorflow(tmp_path, tf, capsys, monkeypatch):
    monkeypatch.setattr("beam_pipelines.reading.verify._RECORDS_A_TASK", 7)
    (tmp_path / "in").mkdir()
    chance, out = random.Random(0), str(tmp_path / "out")
    for number in range(120):
        data = bytearray(saved(photo(), progressive=number % 2, restart_marker_rows=number % 3))
        at = chance.randrange(data.index(b"\xff\xda") + 14, len(data) - 12)
        data[at : at + 8] = chance.choice(
            [data[at : at + 8], b"", chance.randbytes(8), b"\xff" + chance.randbytes(7)]
        )
        (tmp_path / "in" / f"{number}.jpg").write_bytes(data)
    convert(tmp_path / "in", out, num_shards=1, max_rejects=60, check="structure")
    assert cli.run(["verify", out]) == 0
    assert cli.run(["verify", "--decode", out]) == 1
    report, stopped = capsys.readouterr().out, 0
    for number, record in enumerate(open_dataset(out)):
        named = f"train-00000-of-00001.tfrecord: record {number}, key {record.key!r}, cannot" in report
        try:
            tf.io.decode_jpeg(record.image)
        except tf.errors.InvalidArgumentError:
            stopped += 1
            assert named, record.key
    assert 2 < stopped <= report.count("cannot be decoded") < 100
