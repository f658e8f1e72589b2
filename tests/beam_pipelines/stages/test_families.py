"""Samples that belong together never straddle the splits or folds that a job or a loader deals out."""

import io
import json
import tarfile
import zipfile
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from beam_pipelines import DamageError, JobError, UsageError, cli, open_dataset, storage
from beam_pipelines.format.families import FAMILIES, join_families
from beam_pipelines.questions import split_question
from tests.beam_pipelines.stages.by_hand import job_for, planned_samples
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import ONE_PROCESS, convert


def photo_of(key):
    """Test images are named PHOTO_COPY."""
    return key.rpartition("/")[2].partition("_")[0]


def straddlers(folder, family=lambda record: photo_of(record.key)):
    splits = defaultdict(set)
    for split in json.loads((folder / "manifest.json").read_text())["splits"]:
        for record in open_dataset(folder, split):
            splits[family(record)].add(split)
    return {name for name, found in splits.items() if len(found) > 1}


def fold_members(dataset, folds=3):
    """The keys of each fold. It checks that the other records are those that the fold trains on."""
    everything, found = {record.key for record in dataset}, []
    for fold in range(folds):
        held, rest = (
            {
                key
                for batch in dataset.numpy_dataset(
                    fields="key", shuffle=False, fold=fold, folds=folds, held_out=side
                )
                for key in batch
            }
            for side in (True, False)
        )
        assert held and rest == everything - held
        found.append(held)
    assert sum(map(len, found)) == len(everything)
    return found


def assert_whole_in_folds(dataset, family=photo_of):
    families = [set(map(family, keys)) for keys in fold_members(dataset)]
    assert sum(map(len, families)) == len(set().union(*families))


def forget_families(folder):
    """Release 0.2.0 stored none."""
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"] = [file for file in manifest["files"] if file["file"] != FAMILIES]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": ""}))


def copies(photos=12, each=3):
    return {f"{'ab'[n % 2]}/{n}_{copy}.jpg": image_bytes(n) for n in range(photos) for copy in range(each)}


def patients(root, title="patient", value="P{}".format, first=0):
    names = {f"{n // 4}_{first + n}.jpg": n for n in range(36)}
    write_files(root / "in", {name: image_bytes(first + n) for name, n in names.items()})
    rows = "".join(f"{name},{'ab'[n % 2]},{value(n // 4)}\n" for name, n in names.items())
    (root / "l.csv").write_text(f"file,label,{title}\n{rows}")
    return {"input": root / "in", "label_file": root / "l.csv"}


@pytest.mark.parametrize("seed", range(10))
def test_ties_are_joined_as_a_plain_search_joins_them(seed):
    ties = np.random.default_rng(seed).integers(-150, 150, (3, 200)).clip(0)
    expected = list(range(200))
    for one in range(200):
        for other in np.flatnonzero(((ties == ties[:, [one]]) & (ties != 0)).any(axis=0)):
            low, high = sorted([expected[one], expected[other]])
            expected = [low if first == high else first for first in expected]
    assert join_families(200, ties).tolist() == expected


@pytest.mark.parametrize("kind", ["folder", "zip", "tar.gz", "parquet", "npz", "dataset", "folder and zip"])
def test_equal_images_share_a_split_in_any_format(kind, tmp_path):
    files, input = copies(), tmp_path / f"in.{kind.split()[-1]}"
    if kind == "folder":
        write_files(input, files)
    elif kind == "dataset":
        convert(write_files(tmp_path / "files", files), input)
    elif kind == "tar.gz":
        with tarfile.open(input, "w:gz") as archive:
            archive.add(write_files(tmp_path / "files", files), ".")
    elif kind == "parquet":
        pyarrow.parquet.write_table(pa.table({"image": list(files.values())}), input, row_group_size=7)
    elif kind == "npz":
        np.savez(input, images=np.stack([Image.open(io.BytesIO(data)) for data in files.values()]))
    else:
        loose = {name: data for name, data in files.items() if kind != "zip" and "_0" in name}
        with zipfile.ZipFile(input, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in sorted(files.keys() - loose.keys()):
                archive.writestr(name, files[name])
        input = [input, write_files(tmp_path / "files", loose)] if loose else input
    manifest = convert(input, tmp_path / "out", split="test=0.25", folds=3)
    assert [split.records for split in manifest.splits.values()] == [9] * 4
    assert not straddlers(tmp_path / "out", lambda record: record.image)


def test_files_are_read_only_as_far_as_it_takes_to_tell_them_apart(tmp_path, monkeypatch):
    start, end = image_bytes(0) + bytes(5000), bytes(5000)
    files = {"alone": start, "tail1": start + b"1", "tail2": start + b"2"}
    files |= {"middle": start + b"3" + end, "copy1": start + b"4" + end, "copy2": start + b"4" + end}
    write_files(tmp_path / "in", {f"{name}.jpg": data for name, data in files.items()})
    reads = defaultdict(set)
    jobs = [job_for(tmp_path / "in", tmp_path / f"out{n}", folds=n or None) for n in (0, 5)]
    for name, real in (("read", storage.read), ("read_range", storage.read_range)):

        def noted(path, *span, name=name, real=real):
            reads[name] |= {storage.basename(path)[:-4]} & files.keys()
            return real(path, *span)

        monkeypatch.setattr(storage, name, noted)
    monkeypatch.setattr("tests.beam_pipelines.stages.by_hand.samples_to_convert", lambda *_: ())
    for job in jobs:
        assert not any(reads.values())
        job.work.claim()
        planned_samples(job)  # Five folds need five families.
    assert reads == {"read_range": files.keys() - {"alone"}, "read": {"middle", "copy1", "copy2"}}


def test_copies_names_and_groups_join_through_each_other_and_through_dropped_samples(tmp_path):
    files, rows = {}, "file,label,patient\n"
    for n in range(10):
        chain = [
            (f"{n}_a.jpg", 0, f"P{n}"),
            (f"{n}_b.jpg", 1, f"P{n}"),
            (f"{n}_jpg.rf.{'0' * 32}.jpg", 1, ""),
        ]
        for name, image, patient in [*chain, (f"{n}_jpg.rf.Xy{n}.jpg", 2, "")]:
            files[name] = image_bytes(3 * n + image)
            rows += f"{name},x,{patient}\n"
    write_files(tmp_path, {"l.csv": rows.encode()})
    flags = {"label_file": tmp_path / "l.csv", "group_column": "patient", "dedupe": True, "folds": 5}
    assert convert(write_files(tmp_path / "in", files), tmp_path / "out", **flags).written == 30
    assert not straddlers(tmp_path / "out")


@pytest.mark.parametrize("splitting", [{}, {"split": "test=3"}])
def test_copies_that_were_augmented_apart_stay_together_later(splitting, tmp_path):
    flags = {"ops": "random_resized_crop(8)", "views": 2} | splitting
    convert(write_files(tmp_path / "in", copies()), first := tmp_path / "first", **flags)
    assert len({record.image for record in open_dataset(first)}) > 60
    convert(first, merged := tmp_path / "merged")
    convert(merged, tmp_path / "again", folds=3)
    assert not straddlers(tmp_path / "again")
    assert_whole_in_folds(open_dataset(merged))
    assert_whole_in_folds(open_dataset([first, merged]), lambda key: key[0] + photo_of(key))
    (first / FAMILIES).write_bytes(b"")
    with pytest.raises(DamageError, match="families"):
        fold_members(open_dataset(first))


def test_a_loader_finds_the_copies_of_a_dataset_without_stored_families(tmp_path):
    named = {
        f"a/{n}_jpg.rf.{copy:032x}.jpg": image_bytes(9 * n + copy) for n in range(20, 26) for copy in range(3)
    }
    convert(write_files(tmp_path / "in", copies() | named), tmp_path / "out")
    forget_families(tmp_path / "out")
    assert_whole_in_folds(dataset := open_dataset(tmp_path / "out"))
    assert list(map(len, fold_members(dataset))) == [18] * 3


def test_the_groups_of_datasets_without_stored_families_hold_across_a_merge(tmp_path):
    parts = [tmp_path / "one", tmp_path / "two"]
    for number, part in enumerate(parts):
        convert(output=part, group_column="patient", **patients(tmp_path / str(number), first=100 * number))
        forget_families(part)
    assert convert(parts, tmp_path / "out", folds=3).group_column == "patient"
    assert not straddlers(tmp_path / "out")
    assert_whole_in_folds(open_dataset(parts), lambda key: photo_of(key[2:]))


def test_the_faces_of_a_photo_stay_together_when_split_later(tmp_path):
    write_files(tmp_path / "in", {f"{n}_.jpg": image_bytes(n) for n in range(9)})
    titles = ",".join(f"{axis}{point}" for point in range(1, 6) for axis in "xy")
    rows = "".join(f"{n}_.jpg,{f},4,9,4,6,8,4,12,9,12\n" for n in range(9) for f in (1, 2, 3))
    (tmp_path / "l.csv").write_text(f"file,{titles}\n{rows}")
    convert(tmp_path / "in", tmp_path / "faces", label_file=tmp_path / "l.csv", ops="random_resized_crop(8)")
    assert convert(tmp_path / "faces", tmp_path / "out", folds=3).written == 27
    assert not straddlers(tmp_path / "out")


@pytest.mark.parametrize(
    ("title", "value"), [("patient", "P{}".format), ("patient", str), ("speaker_id", str)]
)
def test_a_repeated_id_is_a_question_whose_choices_work(title, value, tmp_path, capsys):
    given = patients(tmp_path, title, value)
    command = ["convert", *(f"--{name}={path}" for name, path in given.items()), "--folds=3", *ONE_PROCESS]
    assert cli.run([*command, f"--output={tmp_path}/asked"]) == 2
    choices = split_question(capsys.readouterr().err)[1]
    assert [each.flags for each in choices] == [("--group_column", title), ("--group_column", "none")]
    for each in choices:
        assert cli.run([*command, f"--output={tmp_path / each.flags[1]}", *each.flags]) == 0
    assert not straddlers(tmp_path / title) and straddlers(tmp_path / "none")
    manifest = open_dataset(tmp_path / "none").manifest
    assert manifest.group_column is None and "--group_column" not in " ".join(manifest.notices)


def test_an_id_that_a_converted_dataset_keeps_is_asked_about_too(tmp_path):
    convert(output=tmp_path / "first", **patients(tmp_path, "patient_id", str))
    with pytest.raises(UsageError, match="--group_column patient_id"):
        convert(tmp_path / "first", tmp_path / "out", split="test=0.2")


@pytest.mark.parametrize("value", [lambda n: n, lambda n: n % 3, lambda n: n % 2, lambda n: ""])
def test_an_id_that_is_unique_or_the_class_or_a_flag_or_blank_is_no_question(value, tmp_path):
    names = class_folders(tmp_path / "in", {"": 12})
    rows = "".join(f"{name},{'abc'[n % 3]},{value(n)}\n" for n, name in enumerate(names))
    (tmp_path / "l.csv").write_text(f"file,label,person_id\n{rows}")
    assert convert(tmp_path / "in", tmp_path / "out", label_file=tmp_path / "l.csv", folds=2).written == 12


@pytest.mark.parametrize("flags", [{}, {"split": "validation=1"}])
def test_published_splits_keep_their_copies_and_the_summary_counts_them(flags, tmp_path):
    files = {f"train/a/{n}_jpg.rf.aa.jpg": image_bytes(n) for n in range(6)}
    files |= {f"test/a/t{n}.jpg": image_bytes(n) for n in (0, 1, 9)} | {
        "test/a/5_jpg.rf.bb.jpg": image_bytes(8)
    }
    manifest = convert(write_files(tmp_path / "in", files), tmp_path / "out", **flags)
    sizes = {name: split.records for name, split in manifest.splits.items()}
    assert sizes == ({"train": 5, "validation": 1, "test": 4} if flags else {"train": 6, "test": 4})
    notices = " ".join(manifest.notices)
    assert "share images: 2 copies" in notices and "copies of 1 photo are" in notices


def test_no_filter_empties_training_unasked(tmp_path):
    write_files(
        tmp_path / "in", {f"{split}/a/{n}.jpg": image_bytes(n) for n in (0, 1) for split in ("train", "test")}
    )
    with pytest.raises(UsageError, match="No training sample is left: 2 filtered by --dedupe"):
        convert(tmp_path / "in", tmp_path / "deduped", dedupe=True)
    write_files(tmp_path / "in", {"test/a/large.jpg": image_bytes(2, (64, 64))})
    with pytest.raises(JobError, match="No training sample is left: 4 filtered"):
        convert(tmp_path / "in", tmp_path / "large", ops="min_size(32)")
    with pytest.raises(UsageError, match="too few families"):
        convert(write_files(tmp_path / "one", copies(1)), tmp_path / "split", split="test=1")
