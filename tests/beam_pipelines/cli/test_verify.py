import json
import random

import pytest

from beam_pipelines import cli
from tests.inputs import class_folders
from tests.outputs import convert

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
