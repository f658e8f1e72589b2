"""What a dataset remembers for --update: flags, splits, corrections and ids."""

import functools
import json
import os
import shutil
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from beam_pipelines import UsageError, cli, open_dataset
from beam_pipelines.format.digests import describe_code
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.options import Options
from beam_pipelines.options.inheritance import job_options
from tests.beam_pipelines.stages.test_update import Killed, mean_colour, notices, places, run
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import ONE_PROCESS, contents, convert
from tests.promises import frozen


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "in", {"cat": 8, "dog": 8})


def update(input="in", **flags):
    run(input, "out", update=True, **flags)
    return read_manifest("out")


def test_flags_are_inherited_replaced_and_cleared(tmp_path, capsys):
    Path("classes.txt").write_text("dog\ncat\n")
    run("in", "out", size=8, split="val=0.25", dedupe=True, num_shards=2, class_file="classes.txt")
    before = places("out")
    write_files(tmp_path / "in", {"cat/new.jpg": image_bytes(99)})
    command = ["convert", "--output", "out", "--update", *ONE_PROCESS]
    assert cli.run([*command, "--dedupe", "none", "--shard_size", "1MB"]) == 0
    said = capsys.readouterr().err
    assert "--input in --class_file classes.txt --split train=0.75,val=0.25 --size 8." in said
    assert before.items() < places("out").items() and open_dataset("out")[0].width == 8
    assert read_manifest("out").config.keys() == {"input", "class_file", "split", "size", "shard_size"}
    assert not [name for name, data in contents(tmp_path / "out").items() if os.fsencode(tmp_path) in data]
    assert cli.run(command) == 0 and "is up to date" in capsys.readouterr().err
    assert list(update(split="none", size="none").splits) == ["train"] and open_dataset("out")[0].width > 8


def test_none_is_a_value_of_its_own_only_where_a_flag_offers_it():
    flags = {name: flag for name, flag, _ in Options().flags()}
    assert all(flags[name].takes_none for name in ("annotations", "group_column", "label_column", "header"))
    assert not any(flags[name].takes_none for name in ("teacher", "drop", "ops", "label_file", "exclude"))


def test_flags_outlast_a_kill_while_the_dataset_is_swapped():
    run("in", "out", size=8, split="val=0.25")
    with mock.patch("beam_pipelines.stages.commit._move_in", side_effect=Killed), pytest.raises(Killed):
        update(size=9)
    assert not Path("out/manifest.json").exists()
    assert list(update().splits) == ["train", "val"] and open_dataset("out")[0].width == 9


def test_code_from_python_is_never_left_out_in_silence():
    convert("in", "out", size=8, steps=[lambda sample: sample], teacher=mean_colour, teacher_l2=True)
    for flags, missing in (({"step": "none"}, "teacher"), ({"teacher": mean_colour}, "step")):
        with pytest.raises(UsageError, match=f"does not record its --{missing}"):
            update(**flags)
    flags = {"output": "out", "update": True, "step": "none"}
    assert job_options(flags | {"teacher": mean_colour}).teacher.teacher_l2
    assert not job_options(flags | {"teacher": "other.onnx"}).teacher.teacher_l2
    assert update(step="none", teacher="none").embedding is None


def save_rows(pictures):
    images = np.array([np.full((6, 6, 3), picture, np.uint8) for picture in pictures])
    np.savez("in.npz", images=images, labels=np.array(pictures) % 2)


def stored_rows():
    splits = read_manifest("out").splits
    return {int(r.pixels()[0, 0, 0]): (name, r.label) for name in splits for r in open_dataset("out", name)}


@pytest.mark.parametrize("lists", ["given again", "inherited", "gone"])
def test_corrections_follow_their_pictures_when_rows_shift(lists):
    save_rows(range(20))
    run("in.npz", "plain")
    keys = sorted((record.key for record in open_dataset("plain")), key=int)
    Path("drop.txt").write_text(keys[3])
    Path("fix.csv").write_text(f"{keys[4]},1")
    flags = {"drop": "drop.txt", "relabel": "fix.csv"}
    run("in.npz", "out", split="val=0.3", **flags)
    before = stored_rows()
    assert 3 not in before and before[4][1] == 1
    for path in flags.values() if lists == "gone" else ():
        os.remove(path)
    for new in ([50], [52, 51, 50]):
        save_rows([*new, *range(20)])
        update("in.npz", **flags if lists == "given again" else {})
        after = stored_rows()
        assert before.items() <= after.items() and after.keys() - before.keys() == set(new)
    assert "got a new key" in notices("out") and "another split" not in notices("out")


def test_an_inherited_list_only_grows_and_a_given_one_replaces():
    Path("drop.txt").write_text("cat/000.jpg")
    run("in", "out", drop="drop.txt")
    Path("drop.txt").write_text("cat/001.jpg\n")
    assert update().written == 14
    assert update(drop="drop.txt").written == 15 and "cat/000.jpg" in places("out")
    assert update(drop="none").written == 16


def test_an_edited_file_keeps_its_split_and_its_drop(tmp_path):
    Path("drop.txt").write_text("cat/000.jpg")
    run("in", "out", split="val=0.5", drop="drop.txt")
    before = places("out")
    write_files(
        tmp_path / "in", {key: image_bytes(100 + n) for n, key in enumerate([*before, "cat/000.jpg"])}
    )
    update(seed=5)
    assert places("out") == before


@pytest.mark.parametrize("records", ["origins", "nothing"])
def test_older_datasets_know_their_pictures_by_content_too(records):
    save_rows(range(20))
    run("in.npz", "out", split="val=0.3", encoding="raw")
    before = stored_rows()
    for name in ("decisions.arrow", "origins.bin")[: 1 + (records == "nothing")]:
        os.remove(f"out/index/{name}")
    save_rows([50, *range(20)])
    update("in.npz")
    assert before.items() < stored_rows().items()


def test_the_first_release_hands_on_its_flags():
    shutil.copytree(Path(frozen.__file__).parent / "version_1", "out")
    options = job_options({"output": "out", "update": True, "teacher": "none"})
    assert (options.images.ops, options.views.views, options.shards.num_shards) == ("flip", 2, 2)
    with pytest.raises(UsageError, match="does not record its --teacher"):
        update()


@pytest.mark.parametrize("loss", ["fifth", "class", "split", "link", "table"])
def test_large_removals_are_asked_about(loss, tmp_path):
    write_files(tmp_path / "in", {"ant/0.jpg": image_bytes(99)})
    rows = [f"{path.relative_to('in')},{path.parent.name}\n" for path in sorted(Path("in").glob("*/*"))]
    Path("t.csv").write_text("file,label\n" + "".join(rows))
    run("in", "out", split="val=1", label_file="t.csv" if loss == "table" else None)
    before, held = contents(tmp_path / "out"), open_dataset("out", "val")[0].key
    dogs = [key for key in places("out") if key.startswith("dog") and key != held]
    for key in {"fifth": dogs[:4], "class": ["ant/0.jpg"], "split": [held]}.get(loss, ()):
        os.remove(f"in/{key}")
    if loss == "link":
        os.symlink(tmp_path / "unmounted", "in/more")
    Path("t.csv").write_text("file,label\n" + "".join(rows[:12]))
    said = {"class": "the class ant", "split": "the split val", "link": "1 link to nothing: more"}
    with pytest.raises(UsageError, match=f"(?s){said.get(loss, 'remove [45] of')}.*--allow_removals"):
        update(size=8)
    assert contents(tmp_path / "out") == before
    assert "allow_removals" not in update(size=8, allow_removals=True).config


def test_renaming_and_the_users_own_filters_remove_nothing():
    run("in", "out")
    os.rename("in/cat", "in/kitten")
    assert update().written == 16
    assert update(exclude="dog").written == 8
    assert update(limit=2).written == 2


@pytest.mark.parametrize(
    ("first", "second", "ids"),
    [("1 2 3 unknown", "1 2 3 2", [0, 1, 2, 1]), ("0 1 1 unknown", "0 1 1 2", [0, 1, 1, 3])],
)
def test_labels_that_become_all_numbers_keep_their_ids(first, second, ids):
    for labels in (first, second):
        rows = "".join(f"cat/00{n}.jpg,{label}\n" for n, label in enumerate(labels.split()))
        Path("t.csv").write_text(f"file,label\n{rows}")
        update(label_file="t.csv")
    assert [label for _, (_, label) in sorted(places("out").items())] == ids


def test_an_inherited_class_file_does_not_shift_ids_unasked():
    Path("classes.txt").write_text("cat\ndog\n")
    run("in", "out", class_file="classes.txt")
    Path("classes.txt").write_text("ant\ncat\ndog\n")
    with pytest.raises(UsageError, match="other ids to classes such as 'cat'"):
        update()
    assert update(class_file="none").classes == ["cat", "dog"]
    assert update(class_file="classes.txt").classes == ["ant", "cat", "dog"]


def test_a_renamed_class_of_objects_keeps_its_id_only_by_the_sources_own():
    def coco(names):
        images = [{"id": 1, "file_name": "cat/000.jpg"}]
        boxes = [{"id": id, "image_id": 1, "category_id": id, "bbox": [1, 1, 5, 5]} for id in names]
        categories = [{"id": id, "name": name} for id, name in names.items()]
        Path("a.json").write_text(
            json.dumps({"images": images, "annotations": boxes, "categories": categories})
        )
        return update(annotations="a.json").object_classes

    coco({1: "car", 2: "vam"})
    assert coco({1: "bus", 2: "car", 3: "vam"}) == {"1": "car", "2": "vam", "3": "bus"}
    assert coco({1: "bus", 2: "car", 3: "van"}) == {"1": "car", "2": "van", "3": "bus"}
    assert open_dataset("out")["cat/000.jpg"].columns["objects/label"].tolist() == [3, 1, 2]
    shutil.rmtree("out")
    for name in ("car", "bus"):
        Path("b.csv").write_text(f"filename,class,xmin,ymin,xmax,ymax\ncat/000.jpg,{name},1,1,5,5\n")
        classes = update(annotations="b.csv").object_classes
    assert list(classes.values()) == ["car", "bus"]


@pytest.mark.parametrize(
    "code",
    [
        "def step(s): return [x > LEVEL for x in s]",
        "def helper(x): return x > LEVEL and helper(x)\ndef step(s): return helper(s)",
        "@functools.cache\ndef helper(): return LEVEL\ndef step(s): return helper()",
        "helper = functools.partial(max, LEVEL)\ndef step(s): return helper(s)",
        "def helper(x, level=LEVEL): return level\nall = [helper]\ndef step(s): return all[0](s)",
        "class Rule:\n  def ok(self): return LEVEL\nrule = Rule()\ndef step(s): return rule.ok()",
        "class Step:\n  def __call__(self, s): return LEVEL\nstep = Step()",
        "flags = types.SimpleNamespace(level=LEVEL)\ndef step(s): return flags.level",
        "settings = types.ModuleType('settings')\nsettings.__file__, settings.level = 'settings.py', LEVEL\n"
        "def step(s): return settings.level",
    ],
)
def test_a_steps_identity_covers_what_it_reads_at_any_depth(code):
    def identity(level, unread):
        scope = {
            "__name__": "<step>",
            "functools": functools,
            "types": types,
            "LEVEL": level,
            "OTHER": unread,
        }
        exec(code, scope)
        return describe_code(scope["step"])

    assert identity(1, 1) == identity(1, 2) != identity(2, 2)
