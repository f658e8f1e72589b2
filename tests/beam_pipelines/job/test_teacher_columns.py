"""Outputs that keep their shape, and further teachers whose outputs become columns."""

import numpy as np
import pytest

from beam_pipelines import UsageError, cli, open_dataset
from tests.inputs import class_folders
from tests.outputs import ONE_PROCESS, convert, tf_examples


def colour(batch):
    return batch.mean((1, 2))


def corner(batch):
    return batch[:, :2, :4]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos", {"cat": 3, "dog": 3})


def embed(input, output, function, name):
    teacher = f"--teacher={__name__}:{function}"
    return cli.run(
        ["embed", f"--input={input}", f"--output={output}", teacher, f"--name={name}", *ONE_PROCESS]
    )


@pytest.mark.parametrize("layout", ["default", "webdataset", "parquet", "array_record", "tfds"])
def test_an_output_keeps_its_shape_through_resharding_and_the_loaders(layout, tf):
    convert("photos", "first", size=8, encoding="png", teacher=corner, teacher_keep_shape=True, layout=layout)
    convert("first", "second")
    for dataset in map(open_dataset, ("first", "second")):
        assert dataset.manifest.embedding.shape == (2, 4, 3)
        assert all(np.array_equal(record.embedding, record.pixels()[:2, :4]) for record in dataset)
        for loader in (dataset.numpy_dataset, dataset.tf_dataset):
            [(images, embeddings)] = loader(fields=("image", "embedding"))
            assert np.array_equal(embeddings, np.asarray(images)[:, :2, :4])


def test_named_outputs_join_those_that_are_there(tmp_path, tf):
    first = convert("photos", "one", size=8, encoding="png", teacher=colour)
    assert embed("one", "two", "corner", "patch") == embed("two", "three", "colour", "again") == 0
    dataset = open_dataset("three")
    assert dataset.manifest.teacher == first.teacher
    assert {
        name: teacher.name.rpartition(":")[2] for name, teacher in dataset.manifest.column_teachers.items()
    } == {
        "patch": "corner",
        "again": "colour",
    }
    for before, record in zip(open_dataset("one"), dataset, strict=True):
        assert np.array_equal(record.embedding, before.embedding)
        assert np.array_equal(record.columns["again"], before.embedding)
        assert np.array_equal(record.columns["patch"], record.pixels()[:2, :4])
    assert tf_examples(tf, dataset.files[0])[0]["patch"] == dataset[0].pixels()[:2, :4].ravel().tolist()


def test_columns_of_different_teachers_are_not_merged():
    convert("photos", "plain", size=8)
    assert embed("plain", "one", "colour", "extra") == embed("plain", "two", "corner", "extra") == 0
    with pytest.raises(UsageError, match="extra from different teachers"):
        convert(["one", "two"], "both")
    assert embed("two", "replaced", "colour", "extra") == 0
    assert list(convert(["one", "replaced"], "both").column_teachers) == ["extra"]


def test_a_column_of_the_same_name_from_no_teacher_is_not_credited_to_one():
    convert("photos", "taught", teacher=colour, teacher_column="extra", size=8)
    convert("photos", "own", size=8, steps=[lambda sample: sample.with_columns(extra=np.ones(3, np.float32))])
    with pytest.raises(UsageError, match="made the column extra of one input"):
        convert(["taught", "own"], "both")
    assert convert(["taught", "own"], "both", keep_embeddings=True).column_teachers == {}


class TestOutputsOfTheInput:
    @pytest.fixture(autouse=True)
    def taught(self, photos):
        convert("photos", "one", size=8, encoding="png", teacher=colour)
        assert embed("one", "two", "corner", "patch") == 0

    @pytest.mark.parametrize("flags", [{"ops": "flip"}, {"size": 4}, {"channels": 1}])
    def test_are_left_out_if_the_images_change(self, flags):
        manifest = convert("two", "out", **flags)
        assert (manifest.embedding, manifest.teacher, manifest.column_teachers) == (None, None, {})
        assert not manifest.schema
        assert all(record.embedding is None and not record.columns for record in open_dataset("out"))
        (notice,) = manifest.notices
        assert "Left out the embeddings and the column patch" in notice

    @pytest.mark.parametrize("flags", [{"ops": "min_size(4)", "encoding": "raw"}, {"size": 8}])
    def test_stay_if_the_images_do(self, flags):
        manifest, before = convert("two", "out", **flags), open_dataset("two").manifest
        assert (manifest.teacher, manifest.column_teachers) == (before.teacher, before.column_teachers)
        assert not manifest.notices
        for record in open_dataset("out"):
            assert np.array_equal(record.columns["patch"], record.pixels()[:2, :4])

    def test_a_new_teacher_replaces_one_and_does_not_save_the_other(self):
        manifest = convert("two", "out", ops="flip(p=1)", teacher=corner, teacher_column="patch")
        assert manifest.embedding is None and list(manifest.column_teachers) == ["patch"]
        for record in open_dataset("out"):
            assert np.array_equal(record.columns["patch"], record.pixels()[:2, :4])

    def test_are_kept_when_asked_and_the_manifest_says_what_they_describe(self):
        with pytest.raises(UsageError, match="needs embeddings(?s:.*)  --keep_embeddings"):
            convert("two", "out", size=4, layout="distill")
        manifest = convert("two", "out", size=4, keep_embeddings=True)
        assert manifest.column_teachers["patch"].settings.endswith("of the images before --size")
        before = {record.key: record for record in open_dataset("two")}
        for record in open_dataset("out"):
            assert np.array_equal(record.embedding, before[record.key].embedding)
            assert np.array_equal(record.columns["patch"], before[record.key].columns["patch"])
