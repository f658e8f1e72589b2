"""--update, --drop and --relabel. What an update should give is what a fresh job writes."""

import contextlib
import itertools
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from beam_pipelines import UsageError, cli, open_dataset, storage
from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.job.job import make_job
from beam_pipelines.options.inheritance import job_options
from beam_pipelines.pipeline.output_claim import claim_output
from beam_pipelines.stages.commit import commit
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.write import write_outcomes
from tests.beam_pipelines.stages.by_hand import planned_samples, staged_receipts
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import ONE_PROCESS, contents, convert
from tests.promises import frozen
from transforms.steps import image_steps, run_steps
from transforms.teachers.inference import load


def mean_colour(images):
    return images.mean(axis=(1, 2))


def run(input, output, **flags):
    """The stages by hand. Returns the keys that were handed to the transforms and the teacher."""
    job = make_job(job_options({"input": input, "output": output, **flags}), steps=())
    with claim_output(job) as finished:
        if finished:
            return set()
        samples, writer = planned_samples(job), RunWriter(job.work)
        steps = image_steps(job.recipe, job.decoding, job.encoding, views=job.options.views.views)
        for number, sample in enumerate(samples):
            views = run_steps(steps, sample)
            for view in load(job.teacher).embed(views, job.decoding) if job.teacher else views:
                write_outcomes([view], writer, job)
            if number % 8 == 0:
                writer.flush()
        writer.flush()
        commit(staged_receipts(job), job)
    return {sample.key for sample in samples}


def records(folder):
    def plain(record):
        fields = vars(record) | record.columns | {"columns": None}
        return {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in fields.items()}

    return {name: list(map(plain, open_dataset(folder, name))) for name in read_manifest(str(folder)).splits}


def places(folder):
    return {record["key"]: (name, record["label"]) for name, all in records(folder).items() for record in all}


def notices(folder):
    return "\n".join(read_manifest(str(folder)).notices)


def fresh(tmp_path, **flags):
    """The records of a new job that is given the class list and the splits of `out`."""
    (tmp_path / "classes.txt").write_text("\n".join(read_manifest(str(tmp_path / "out")).classes))
    splits = {key: split for key, (split, _) in places(tmp_path / "out").items()}
    (tmp_path / "splits.csv").write_text("path,split\n" + "".join(f"{k},{s}\n" for k, s in splits.items()))
    given = {"class_file": tmp_path / "classes.txt", "label_file": tmp_path / "splits.csv"}
    run(tmp_path / "in", tmp_path / "fresh", overwrite=True, **flags, **given)
    return records(tmp_path / "fresh")


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(step):
    """From that change to storage on, every one fails, so that nothing is tidied up either."""
    count = itertools.count()

    def mortal(function):
        def call(*arguments, **details):
            if next(count) >= step:
                raise Killed
            return function(*arguments, **details)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in ("publish", "write", "move", "remove", "remove_tree"):
            patch.setattr(storage, name, mortal(getattr(storage, name)))
        yield


JOBS = [
    {"size": 8, "teacher": mean_colour},
    {"ops": "random_crop(12)|flip", "views": 2, "num_shards": 2},
    {},
    {
        "size": 8,
        "encoding": "raw",
        "compression": "gzip",
        "teacher": mean_colour,
        "embedding_dtype": "float16",
    },
]


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_and_kills_end_in_what_a_fresh_job_writes(tmp_path, seed):
    dice, root, out = random.Random(seed), tmp_path / "in", tmp_path / "out"
    files = class_folders(root, {"m": 9, "t": 9})
    lists = {"drop": tmp_path / "drop.txt", "relabel": tmp_path / "relabel.csv"}
    flags, split = JOBS[seed % 4], [{"split": "val=0.25"}, {"split": "val=0.2", "folds": 2}][seed // 4]
    run(root, out, **flags, **split)
    for round in range(3):
        before, classes = places(out), read_manifest(str(out)).classes
        gone, edited, touched, dropped, relabelled = (
            dice.sample(sorted(files), dice.randint(0, 2)) for _ in range(5)
        )
        new = [f"{dice.choice('amtz')}/new{round}-{n}.jpg" for n in range(dice.randint(1, 5))]
        changes = {key: image_bytes(dice.randrange(100, 1 << 30)) for key in new + edited}
        write_files(root, {key: files[key] for key in touched} | changes)
        files |= changes
        for key in gone:
            del files[key]
            (root / key).unlink()
        labels = {key: dice.choice("bmt") for key in relabelled}
        lists["drop"].write_text("\n".join(dropped))
        lists["relabel"].write_text("".join(f"{key},{label}\n" for key, label in labels.items()))
        for _ in range(2):
            with killed_at(dice.randrange(60)):
                run(root, out, update=True, allow_removals=True, **flags, **split, **lists)
        converted = run(root, out, update=True, allow_removals=True, **flags, **split, **lists)
        after, names = places(out), read_manifest(str(out)).classes
        assert after.keys() == files.keys() - set(dropped)
        assert converted <= changes.keys() | (after.keys() - before.keys())
        assert names[: len(classes)] == classes
        for key, (split_name, label) in after.items():
            assert names[label] == labels.get(key, key[0])
            assert split_name == before.get(key, [split_name])[0]
        stayed = after.keys() & before.keys()
        counts = len(after) - len(stayed), len(stayed & set(edited)), len(before) - len(stayed)
        assert "added {} sample{}, changed {}, removed {},".format(
            counts[0], "s" * (counts[0] != 1), *counts[1:]
        ) in notices(out)
        assert records(out) == fresh(tmp_path, **flags, **lists)
        assert cli.run(["verify", str(out)]) == 0 and not (out / ".beam-pipelines").exists()


@pytest.fixture
def folders(tmp_path):
    class_folders(tmp_path / "in", {"cat": 6, "dog": 6})
    return tmp_path / "in", tmp_path / "out"


def test_the_command_says_what_it_would_do_and_then_reads_only_what_is_new(folders, tmp_path, capsys):
    root, out = folders
    command = ["convert", f"--input={root}", f"--output={out}", "--size=8", "--update", *ONE_PROCESS]
    assert cli.run(command) == 0
    write_files(root, {"ant/1.jpg": image_bytes(50), "cat/000.jpg": image_bytes(51)})
    (root / "dog/000.jpg").unlink()
    # Its size and time stay, so nobody looks inside.
    spoilt, was = root / "dog/001.jpg", (root / "dog/001.jpg").stat()
    spoilt.write_bytes(bytes(was.st_size))
    os.utime(spoilt, ns=(was.st_atime_ns, was.st_mtime_ns))
    before, told = (
        contents(out),
        "added 1 sample, changed 1, removed 1, and kept the images of 10; new classes: ant",
    )
    assert cli.run([*command, "--plan_only"]) == 0
    assert told in capsys.readouterr().out and contents(out) == before
    assert cli.run(command) == 0
    assert told in capsys.readouterr().err
    assert read_manifest(str(out)).classes == ["cat", "dog", "ant"] and "dog/001.jpg" in places(out)
    assert cli.run([word for word in command if word != "--update"]) == 0
    assert "is up to date" in capsys.readouterr().err


def test_new_samples_fill_the_splits_and_join_their_groups(folders, tmp_path):
    root, out = folders

    def update(count):
        names = [f"{label}/{number:03}.jpg" for number in range(count) for label in ("cat", "dog")]
        write_files(root, keys := {name: image_bytes(seed) for seed, name in enumerate(names)})
        rows = "".join(f"{key},p{key[:3]}{int(key[4:7]) // 2},{count}\n" for key in keys)
        (tmp_path / "table.csv").write_text(
            "path,patient,caption\n" + rows.replace(f",{count}\n", f",of {count}\n")
        )
        run(
            root,
            out,
            update=True,
            split="val=0.25",
            label_file=tmp_path / "table.csv",
            group_column="patient",
        )
        return records(out)

    update(7)
    before, after = places(out), update(16)
    assert before.items() <= places(out).items()
    assert sorted(record["label"] for record in after["val"]) == [0] * 4 + [1] * 4
    assert not {each["patient"] for each in after["val"]} & {each["patient"] for each in after["train"]}
    assert {record["text"] for record in after["train"]} == {"of 16"}
    assert "14 got new text or columns" in notices(out)


def test_boxes_follow_an_update_and_object_classes_keep_their_ids(tmp_path):
    root, out = tmp_path / "in", tmp_path / "out"
    write_files(root, {f"{n}.jpg": image_bytes(n, (40, 20)) for n in range(4)})
    boxes = tmp_path / "boxes.csv"
    rows = ["0.jpg,car,12,2,20,10", "0.jpg,car,0,0,5,5", "1.jpg,van,12,2,20,99", "2.jpg,van,12,2,20,10"]

    def update(rows):
        boxes.write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
        return run(root, out, update=True, size=10, annotations=boxes), read_manifest(str(out))

    _, before = update(rows)
    converted, after = update([*rows[:3], "2.jpg,van,14,2,20,10", "3.jpg,bus,10,0,30,20"])
    assert converted == {"2.jpg", "3.jpg"}
    assert list(after.object_classes.values()) == ["car", "van", "bus"]
    assert after.repairs == before.repairs and len(after.repairs) == 2
    found = {
        record["key"]: (
            [after.object_classes[str(id)] for id in record["objects/label"]],
            record["objects/box"],
        )
        for record in records(out)["train"]
    }
    assert found == {
        "0.jpg": (["car"], [[1, 1, 5, 5]]),
        "1.jpg": (["van"], [[1, 1, 5, 10]]),
        "2.jpg": (["van"], [[2, 1, 5, 5]]),
        "3.jpg": (["bus"], [[0, 0, 10, 10]]),
    }


@pytest.mark.parametrize(
    "layout",
    [
        "distill",
        "distill_npz",
        "kaggle",
        "stylegan",
        "png_pyramid",
        "stylegan_zip",
        "imagenet",
        "tfds",
        "floats",
    ],
)
def test_every_layout_can_be_updated(folders, tmp_path, layout):
    root, out = folders
    flags = {"layout": layout, "size": 8, "teacher": mean_colour if "distill" in layout else None}
    run(root, out, **flags)
    write_files(root, {"dog/new.jpg": image_bytes(50)})
    assert run(root, out, update=True, **flags) == {"dog/new.jpg"}
    run(root, tmp_path / "fresh", **flags)
    assert records(out) == records(tmp_path / "fresh")


def test_a_packed_input_is_compared_by_content(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (7, 8, 8, 3), np.uint8)
    np.save(tmp_path / "images.npy", images[:5])
    run(tmp_path / "images.npy", tmp_path / "out")
    np.save(tmp_path / "images.npy", images[[0, 1, 6, 3, 4, 5]])
    assert {int(key) for key in run(tmp_path / "images.npy", tmp_path / "out", update=True)} == {2, 5}
    stored = sorted(open_dataset(tmp_path / "out"), key=lambda record: int(record.key))
    np.testing.assert_array_equal([record.pixels() for record in stored], images[[0, 1, 6, 3, 4, 5]])


def test_a_step_of_the_users_sees_a_sample_again_only_if_anything_about_it_changed(folders, tmp_path):
    def titled(sample):
        with open(os.environ["SEEN"], "a") as log:
            print(sample.key, file=log)
        return sample.replace(text=f"class {sample.label}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEEN", str(tmp_path / "first"))
        convert(*folders, steps=[titled])
        patch.setenv("SEEN", str(tmp_path / "second"))
        (tmp_path / "new.csv").write_text("cat/001.jpg,dog")
        convert(*folders, steps=[titled], update=True, relabel=tmp_path / "new.csv")
    assert (tmp_path / "second").read_text() == "cat/001.jpg\n"
    assert all(record.text == f"class {record.label}" for record in open_dataset(folders[1]))


def test_damaged_and_missing_records_are_converted_again(folders):
    root, out = folders
    run(root, out, size=8, num_shards=3)
    expected, (first, second, _) = records(out), sorted(out.glob("*.tfrecord"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-20] + bytes(20))
    assert len(run(root, out, size=8, num_shards=3, update=True)) == 5
    assert records(out) == expected


@pytest.mark.parametrize(
    "change", [{"size": 9}, {"seed": 1}, {"encoding": "png"}, {"teacher": mean_colour}, {"layout": "kaggle"}]
)
def test_a_change_to_every_image_converts_all_again_in_the_old_splits(folders, tmp_path, change):
    root, out = folders
    run(root, out, size=8, split="val=0.5")
    before, new = places(out), class_folders(root, {"ant": 2})
    assert run(root, out, update=True, **change) == {*before, *new}
    assert before.items() <= places(out).items() and f"no image is kept, as --{min(change)}" in notices(out)
    assert records(out) == fresh(tmp_path, **{"size": 8} | change)
    assert cli.run(["verify", str(out)]) == 0


@pytest.mark.parametrize("cause", ["no origins", "another release"])
def test_images_that_cannot_be_vouched_for_are_made_anew_in_their_old_splits(folders, cause):
    root, out = folders
    run(root, out, split="val=0.5", size=8)
    manifest = json.loads((out / "manifest.json").read_text())
    if cause == "no origins":
        for _ in ("origins", "decisions"):
            (out / manifest["files"].pop()["file"]).unlink()
        del manifest["config"]
    else:
        manifest["job"]["versions"]["beam-pipelines"] = "0.1.7"
    (out / "manifest.json").write_text(json.dumps(manifest | {"checksum": ""}))
    before = places(out)
    write_files(root, {"ant/0.jpg": image_bytes(50)})
    assert run(root, out, update=True) == {"ant/0.jpg", *before}
    assert {record.width for record in open_dataset(out)} == {8}
    assert before.items() <= places(out).items() and "no image is kept" in notices(out)
    (root / "ant/0.jpg").unlink()
    assert run(root, out, update=True, allow_removals=True) == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_work_on_a_released_dataset_with_views_and_report_what_they_miss(tmp_path, encoding):
    drops = '# leaks\r\ntrain/dark/0.png\tnear val/3\r\n\r\n"val/light/3.png"\r\ndark/é.png \r\n'
    (tmp_path / "drop.txt").write_bytes(drops.encode(encoding))
    (tmp_path / "new.csv").write_bytes(
        "label;key\r\namber;train/dark/1.png\r\n0;train/light/2.png".encode(encoding)
    )
    released = Path(frozen.__file__).parent / "version_1"
    run(released, tmp_path / "out", drop=tmp_path / "drop.txt", relabel=tmp_path / "new.csv")
    manifest = read_manifest(str(tmp_path / "out"))
    assert (manifest.classes, manifest.filtered_by) == (["dark", "light", "amber"], {"--drop": 3})
    stored = sorted((record.key, record.view, record.label) for record in open_dataset(tmp_path / "out"))
    assert stored == [
        (f"train/{key}.png", v, id) for key, id in (("dark/1", 2), ("light/2", 0)) for v in (0, 1)
    ]
    assert "--drop lists 1 key that no sample has: dark/é.png." in notices(tmp_path / "out")
    converted = run(released, tmp_path / "out", update=True, drop="none", relabel="none")
    assert converted == {
        "train/dark/0.png",
        "val/light/3.png",
    }
    run(released, tmp_path / "fresh")
    assert records(tmp_path / "out") == records(tmp_path / "fresh")


def test_keys_are_those_of_the_dataset_where_inputs_share_theirs(folders, tmp_path):
    shutil.copytree(folders[0], tmp_path / "more")
    (tmp_path / "drop.txt").write_text("more/cat/000.jpg\ncat/001.jpg")
    run([folders[0], tmp_path / "more"], folders[1])
    assert run([folders[0], tmp_path / "more"], folders[1], update=True, drop=tmp_path / "drop.txt") == set()
    assert len(places(folders[1])) == 23 and "more/cat/000.jpg" not in places(folders[1])
    assert "no sample has: cat/001.jpg" in notices(folders[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat/000.jpg,dog\ncat/000.jpg,cat", "line 2: 'cat/000.jpg' is listed twice"),
        ("cat/000.jpg,dog\ncat/001.jpg,", "line 2: expected a key and its new label"),
        ("cat/000.jpg,7", "'7', which is none of the classes"),
        (None, "there is no such file"),
    ],
)
def test_an_unusable_list_of_labels_is_refused(folders, tmp_path, text, message):
    if text:
        (tmp_path / "new.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        run(*folders, relabel=tmp_path / "new.csv")
