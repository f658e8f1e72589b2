"""Updates that would mix two datasets in silence."""

import json
import re

import pytest

from beam_pipelines import UsageError, cli, open_dataset
from tests.beam_pipelines.sources.reading import write_recordio
from tests.inputs import class_folders, image_bytes
from tests.outputs import contents, convert


@pytest.fixture
def keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return list(class_folders(tmp_path / "in", {"cat": 6, "dog": 6}))


@pytest.mark.parametrize("change", [{"split_by": "class"}, {"group_column": "site"}], ids=str)
def test_no_old_sample_is_moved(keys, tmp_path, change):
    (tmp_path / "table.csv").write_text("file,site\n" + "".join(f"{key},{key[:3]}s\n" for key in keys))
    flags = {"split": "test=0.5", "label_file": "table.csv"}
    convert("in", "out", **flags)
    before = contents(tmp_path / "out")
    with pytest.raises(UsageError, match="--overwrite"):
        convert("in", "out", update=True, **flags, **change)
    assert contents(tmp_path / "out") == before


def test_a_teacher_whose_scaling_is_now_inferred_otherwise_sees_every_image_again(keys, tmp_path):
    flags = {"size": 8, "teacher": lambda batch: batch.mean((1, 2))}
    convert("in", "out", **flags)
    manifest = json.loads((path := tmp_path / "out/manifest.json").read_text())
    manifest["teacher"]["settings"] = manifest["teacher"]["settings"].replace("; output", " / 128; output")
    path.write_text(json.dumps(manifest))
    class_folders(tmp_path / "in", {"ant": 1})
    said = convert("in", "out", update=True, **flags).notices[0]
    assert re.search("changed 12, .* the teacher's input was .* / 128, and is now", said)


def test_a_new_tag_comes_last_and_the_config_says_that_history_counts(keys, tmp_path, capsys):
    for first, names in (("b;c", ["b", "c"]), ("a;c", ["b", "c", "a"])):
        rows = (f"{key},{'c' if number else first}\n" for number, key in enumerate(keys))
        (tmp_path / "table.csv").write_text("file,label\n" + "".join(rows) + "\n" * len(names))
        manifest = convert("in", "out", label_file="table.csv", label_separator=";", update=True)
        assert manifest.attribute_names == names
        assert cli.run(["info", "out", "--config"]) == 0
        assert ("was updated" in capsys.readouterr().err) == (len(names) == 3)
    assert open_dataset("out")[keys[0]].attributes.tolist() == [0, 1, 1]


def test_offsets_that_would_shift_are_refused(tmp_path):
    inputs = [tmp_path / "a.rec", tmp_path / "b.rec"]
    for path in inputs:
        write_recordio(path, [(key, key, image_bytes(key)) for key in range(2)])
    convert(inputs, tmp_path / "out", overlapping_labels="offset")
    write_recordio(inputs[0], [(key, key, image_bytes(key)) for key in range(3)])
    with pytest.raises(UsageError, match="may shift the ids"):
        convert(inputs, tmp_path / "out", overlapping_labels="offset", update=True)
