"""Jobs in which one sample becomes several."""

import itertools
import os

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.test_pipeline import TestPipeline

from beam_pipelines import (
    JobError,
    LocalRunner,
    ReadSamples,
    UsageError,
    WriteShards,
    from_arrays,
    open_dataset,
    open_job,
)
from beam_pipelines.stages import merge, runs
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import contents, convert, data_files, rejects
from transforms import Decode, Encode, Sample


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "in", {"cat": 5, "dog": 5})
    return tmp_path / "in"


def thirds(sample):
    for number in range(3):
        yield sample.with_pixels(sample.pixels[:, 8 * number :][:, :8]).replace(key=f"{sample.key}/{number}")


def through(photos, output, *steps, **flags):
    with open_job(photos, output, **flags) as job, TestPipeline(runner=LocalRunner(1)) as pipeline:
        flow = pipeline | ReadSamples(job) | beam.ParDo(Decode())
        for number, step in enumerate(steps):
            flow |= str(number) >> step
        flow | beam.ParDo(Encode()) | WriteShards(job)
    return open_dataset(output).manifest


def keys(output, split="train"):
    return [record.key for record in open_dataset(output, split)]


def test_pieces_are_shuffled_in_the_split_of_their_source_and_stay_its_family(photos, tmp_path):
    convert(photos, tmp_path / "whole", split="test=0.4")
    convert(photos, tmp_path / "cut", split="test=0.4", steps=[thirds])
    convert(tmp_path / "cut", tmp_path / "folds", folds=2)
    for split in ("train", "test"):
        cut = keys(tmp_path / "cut", split)
        assert sorted(cut) == sorted(
            f"{key}/{n}" for key in keys(tmp_path / "whole", split) for n in range(3)
        )
        assert sum(one[:-1] == other[:-1] for one, other in itertools.pairwise(cut)) < len(cut) / 2
    one, other = ({key[:-2] for key in keys(tmp_path / "folds", fold)} for fold in ("fold0", "fold1"))
    assert len(one) == len(other) == 3 and not one & other


def test_pieces_that_are_built_from_scratch_have_the_label_and_view_of_their_source(photos, tmp_path):
    def anew(sample):
        yield None
        yield from (Sample.from_pixels(piece.key, piece.pixels) for piece in thirds(sample))

    convert(photos, tmp_path / "out", steps=[anew], views=2, ops="flip")
    found = [(record.key[:3], record.label, record.view) for record in open_dataset(tmp_path / "out")]
    assert sorted(found) == sorted([("cat", 0, 0), ("cat", 0, 1), ("dog", 1, 0), ("dog", 1, 1)] * 15)


@pytest.mark.parametrize("label", [2, "dog", 0.5, None])
def test_a_label_that_is_no_class_stops_the_job(photos, tmp_path, label):
    with pytest.raises(UsageError, match=f"has the label {label!r}, which is not a class id from 0 to 1"):
        convert(photos, tmp_path / "out", steps=[lambda sample: sample.replace(label=label)])


def test_the_labels_that_a_step_gives_an_input_without_classes_are_counted(photos, tmp_path):
    def label(sample):
        return sample.replace(label=2 * sample.key.startswith("dog"))

    for flags in ({}, {"update": True}):
        manifest = convert(photos, tmp_path / "out", steps=[label], no_labels=True, **flags)
        assert (manifest.num_classes, manifest.classes) == (3, ["0", "1", "2"])
        labels = {(record.key[:3], record.label) for record in open_dataset(tmp_path / "out")}
        assert labels == {("cat", 0), ("dog", 2)}
        write_files(photos, {"dog/new.jpg": image_bytes(99)})


@pytest.mark.parametrize("given", [1, -1])
def test_a_step_that_labels_only_some_samples_stops_the_job(photos, tmp_path, given):
    def label(sample):
        return sample.replace(label=given) if sample.key.startswith("dog") else sample

    with pytest.raises(UsageError, match="leaves 5 of 10 records without a label"):
        convert(photos, tmp_path / "out", steps=[label], no_labels=True)


def test_a_step_passes_on_the_negative_labels_of_its_input(tmp_path):
    images = from_arrays(np.arange(2 * 64, dtype=np.uint8).reshape(2, 8, 8), [-5, 1])
    convert(images, tmp_path / "out", steps=[lambda sample: sample])
    assert sorted(record.label for record in open_dataset(tmp_path / "out")) == [-5, 1]


def test_every_piece_is_counted_and_falls_alone(photos, tmp_path):
    def some(sample):
        first, second, third = thirds(sample)
        if sample.key == "cat/000.jpg":
            return [first, second.rejected("torn"), third.filtered("blank")]
        return [first, second] if sample.label == 0 else []

    manifest = convert(photos, tmp_path / "out", steps=[some], views=2, ops="flip")
    assert (manifest.samples, manifest.written, manifest.filtered_by) == (16, 9, {"blank": 1, "some": 5})
    assert rejects(tmp_path / "out") == {"cat/000.jpg/1": "torn"} and manifest.splits["train"].records == 18


def test_a_flat_map_gives_the_bytes_of_a_step_even_through_a_shuffle_and_merges(
    photos, tmp_path, monkeypatch
):
    convert(photos, tmp_path / "step", steps=[thirds])
    monkeypatch.setattr(runs, "_MOST_BYTES", 1500)
    monkeypatch.setattr(merge, "LOCAL_FAN_IN", 3)
    through(photos, tmp_path / "own", beam.FlatMap(thirds), beam.Reshuffle())
    assert data_files(contents(tmp_path / "own")) == data_files(contents(tmp_path / "step"))


def test_what_a_pipeline_leaves_out_is_filtered(photos, tmp_path):
    manifest = through(photos, tmp_path / "out", beam.Filter(lambda sample: sample.label == 0))
    assert (manifest.samples, manifest.written, manifest.filtered_by) == (10, 5, {"your pipeline": 5})


def test_a_run_that_vanishes_is_not_taken_for_a_filter(photos, tmp_path, monkeypatch):
    def remove_runs(sample):
        for run in tmp_path.rglob("*.run"):
            run.unlink()
        return sample

    monkeypatch.setattr(runs, "_MOST_BYTES", 1)
    with pytest.raises(JobError, match="Files have gone"):
        through(photos, tmp_path / "out", beam.Map(remove_runs))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda sample: [sample, sample], "key 'cat/000.jpg'"),
        (lambda sample: [sample.replace(key=sample.key[4:])], "from '.../00..jpg' and '.../00..jpg'"),
    ],
)
def test_two_with_one_key_stop_the_job(photos, tmp_path, step, message):
    with pytest.raises(UsageError, match=message):
        through(photos, tmp_path / "out", beam.FlatMap(step))
    assert not (tmp_path / "out" / "manifest.json").exists()


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_job_that_stopped_between_two_pieces_resumes_with_all(photos, tmp_path, monkeypatch, is_shuffled):
    def fail(sample):
        with (tmp_path / "seen").open("a") as seen:
            print(sample.key, file=seen)
        if os.environ.get("FAIL_AFTER") == sample.key:
            raise OSError("the disk has gone")
        return sample

    steps = beam.FlatMap(thirds), *[beam.Reshuffle()] * is_shuffled, beam.Map(fail)
    monkeypatch.setattr(runs, "_MOST_BYTES", 1)
    monkeypatch.setenv("FAIL_AFTER", "dog/001.jpg/2")
    with pytest.raises(Exception, match="the disk has gone"):
        through(photos, tmp_path / "out", *steps)
    monkeypatch.delenv("FAIL_AFTER")
    (tmp_path / "seen").unlink()
    through(photos, tmp_path / "out", *steps)
    assert len((tmp_path / "seen").read_text().split()) == (30 if is_shuffled else 12)
    assert len(set(keys(tmp_path / "out"))) == len(keys(tmp_path / "out")) == 30


@pytest.mark.parametrize(
    "flags", [{"ops": "tile(16)|flip", "views": 2}, {"steps": [thirds], "compression": "gzip"}]
)
def test_an_update_keeps_the_pieces_of_unchanged_samples(photos, tmp_path, flags):
    write_files(photos, {"cat/one.jpg": image_bytes(50, (24, 16)), "cat/000.jpg": image_bytes(51, (17, 16))})
    convert(photos, tmp_path / "out", **flags)
    write_files(photos, {"dog/new.jpg": image_bytes(52), "dog/000.jpg": image_bytes(53)})
    manifest = convert(photos, tmp_path / "out", update=True, **flags)
    convert(photos, tmp_path / "fresh", **flags)
    assert "added 1 sample, changed 1, removed 0, and kept the images of 10" in manifest.notices[0]
    assert data_files(contents(tmp_path / "out")) == data_files(contents(tmp_path / "fresh"))


def test_drop_names_tiles_too(photos, tmp_path):
    convert(photos, tmp_path / "out", ops="tile(16)")
    (tmp_path / "drop.txt").write_text("cat/000.jpg#8_0\ndog/000.jpg\nstray\n")
    manifest = convert(photos, tmp_path / "out", update=True, drop=tmp_path / "drop.txt")
    assert (manifest.written, manifest.filtered_by) == (17, {"--drop": 2})
    assert "cat/000.jpg#8_0" not in keys(tmp_path / "out")
    assert [
        notice for notice in manifest.notices if "--drop lists 1 key that no sample has: stray." in notice
    ]


def test_many_tiles_do_not_excuse_rejected_images(photos, tmp_path):
    write_files(photos, {f"cat/{number}.jpg": image_bytes(number, (3, 3)) for number in range(5)})
    with pytest.raises(JobError, match="5 of 245 samples were rejected"):
        convert(photos, tmp_path / "out", ops="tile(4)", max_rejects="10%")


def test_a_teacher_sees_each_tile_and_the_source_order_is_row_by_row(photos, tmp_path):
    def means(batch):
        return batch.mean(axis=(1, 2))

    flags = {"order": "source", "encoding": "png", "teacher_scale": 1, "teacher_mean": 0}
    convert(photos, tmp_path / "out", ops="tile(8)", teacher=means, **flags)
    records = list(open_dataset(tmp_path / "out"))
    assert [each.key for each in records[:6]] == [f"cat/000.jpg#{x}_{y}" for y in (0, 8) for x in (0, 8, 16)]
    assert all(np.allclose(each.embedding, each.pixels().mean(axis=(0, 1)), atol=0.01) for each in records)


@pytest.mark.parametrize("flags", [{"ops": "tile(8)", "plan_only": True}, {"steps": [thirds]}])
def test_stored_batches_are_refused(photos, tmp_path, flags):
    with pytest.raises(UsageError, match="would break up the batches"):
        convert(photos, tmp_path / "out", order="pk", classes_per_batch=2, images_per_class=2, **flags)
