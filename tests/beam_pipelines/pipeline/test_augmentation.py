"""Whole jobs with random ops and views, and the `ops` command."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import JobError, cli, convert_dataset
from beam_pipelines.pipeline.output_claim import claim_output
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.write import write_outcomes
from tests.beam_pipelines.stages.by_hand import job_for, planned_samples
from tests.inputs import class_folders, write_files
from tests.outputs import ONE_PROCESS, contents, convert, rejects, run_command, tf_records
from tests.transforms.images import photo, saved
from transforms.errors import BadImage
from transforms.ops import OPS
from transforms.presets import PRESETS
from transforms.steps import image_steps, run_steps

FLAGS = {"ops": "random_crop(12)|light|noise(8)", "views": 3, "num_shards": 4, "encoding": "raw"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    class_folders(root, {"a": 10, "b": 10})
    return root


def shards(folder):
    return {name: data for name, data in contents(folder).items() if name.endswith(".tfrecord")}


def neighbours(records):
    return sum(one["key"] == other["key"] for one, other in itertools.pairwise(records))


def test_views_that_cannot_differ_get_a_notice(photos, tmp_path):
    (notice,) = convert(photos, tmp_path / "same", views=2, size=8).notices
    assert "2 views of each image are identical" in notice
    assert not convert(photos, tmp_path / "own", views=2, steps=[lambda sample: sample]).notices


def test_random_ops_without_a_training_split_get_a_notice(photos, tmp_path):
    (notice,) = convert({"faces": photos}, tmp_path, ops="flip").notices
    assert notice.startswith("Nothing was augmented")


def test_training_images_get_views_apart_and_validation_images_one_middle(tf, photos, tmp_path):
    convert(photos, tmp_path, split="train=0.8,validation=0.2", clean_view=True, **FLAGS)
    train, validation = tf_records(tf, tmp_path), tf_records(tf, tmp_path, "validation")
    keys = {record["key"] for record in train}
    assert sorted((r["key"], r["view"]) for r in train) == sorted(itertools.product(keys, range(3)))
    assert len(keys) == 16 and [record["view"] for record in validation] == [0] * 4
    assert not keys & {record["key"] for record in validation}
    assert neighbours(train) < 8 and len({record["image"] for record in train}) == 48
    for record in train + validation:
        middle = Image.open(photos / record["key"]).crop((6, 2, 18, 14))
        distance = np.abs(np.frombuffer(record["image"], np.uint8) - np.ravel(middle).astype(int)).max()
        assert (distance <= 2) == (record["view"] == 0)
        assert record["label"] == "ab".index(record["key"][0])
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["recipe"].startswith("random_crop(12)|flip|affine(")


def test_adjacent_views_are_the_same_images_in_order(tf, photos, tmp_path):
    convert(photos, tmp_path / "adjacent", view_order="adjacent", **FLAGS)
    convert(photos, tmp_path / "apart", **FLAGS)
    adjacent, apart = (tf_records(tf, tmp_path / name) for name in ("adjacent", "apart"))
    assert [record["view"] for record in adjacent] == [0, 1, 2] * 20 and neighbours(adjacent) == 40
    images = [{(r["key"], r["view"]): r["image"] for r in records} for records in (adjacent, apart)]
    assert images[0] == images[1]


def spoil_one_view(sample):
    if (sample.key, sample.view) == ("a/003.jpg", 1):
        raise BadImage("spoiled")
    return sample


def test_one_rejected_view_drops_its_sample_once(tf, tmp_path):
    files = class_folders(tmp_path / "in", {"a": 6})
    write_files(tmp_path / "in", {"a/cut.jpg": files["a/000.jpg"][:-30], "a/empty.jpg": b""})
    out = tmp_path / "out"
    convert_dataset(tmp_path / "in", out, steps=[spoil_one_view], beam_args=ONE_PROCESS, **FLAGS)
    assert sorted(r["key"] for r in tf_records(tf, out)) == sorted([*files.keys() - {"a/003.jpg"}] * 3)
    assert rejects(out).keys() == {"a/003.jpg", "a/cut.jpg", "a/empty.jpg"}
    assert rejects(out)["a/003.jpg"] == "spoiled"
    assert json.loads((out / "manifest.json").read_text())["rejected"] == 3


def test_the_bytes_depend_on_the_seed_but_not_on_workers_or_resuming(photos, tmp_path):
    convert(photos, tmp_path / "whole", **FLAGS)
    expected = shards(tmp_path / "whole")
    assert len(expected) == 4

    flags = [f"--{name}={value}" for name, value in FLAGS.items()]
    result = run_command(
        "convert", "--input", photos, "--output", tmp_path / "many", *flags, "--direct_num_workers=2"
    )
    assert result.returncode == 0, result.stderr
    assert shards(tmp_path / "many") == expected

    job = job_for(photos, tmp_path / "resumed", **FLAGS)
    steps, writer = image_steps(job.recipe, job.decoding, job.encoding, views=3), RunWriter(job.work)
    with claim_output(job):
        views = [view for sample in planned_samples(job) for view in run_steps(steps, sample)]
        for view in views[:31]:  # Ten samples, and one view of the next.
            write_outcomes([view], writer, job)
        writer.flush()
        assert len(planned_samples(job)) == 10
    convert(photos, tmp_path / "resumed", **FLAGS)
    assert shards(tmp_path / "resumed") == expected


def test_another_seed_draws_anew(tf, photos, tmp_path):
    images = []
    for seed in (0, 1):
        convert(photos, tmp_path / str(seed), ops="noise(8)", seed=seed)
        images.append({record["image"] for record in tf_records(tf, tmp_path / str(seed))})
    assert len(images[0] | images[1]) == 40


def test_faces_are_aligned_by_the_landmarks_of_a_celeba_list(tf, tmp_path):
    image = photo(200, 200)
    titles = " ".join(
        f"{point}_{axis}"
        for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
        for axis in "xy"
    )
    rows = f"1\n{titles}\n1.png 79.5 95.5 119.5 95.5 99.5 115.5 84.5 135.5 114.5 135.5\n"
    write_files(tmp_path, {"in/1.png": saved(image, "PNG"), "landmarks.txt": rows.encode()})
    convert(tmp_path / "in", tmp_path / "out", label_file=tmp_path / "landmarks.txt", ops="align_face(160)")
    (record,) = tf_records(tf, tmp_path / "out")
    stored = np.asarray(Image.open(io.BytesIO(record["image"])), int)
    assert np.abs(stored - image.crop((20, 20, 180, 180))).max() <= 1


def test_aligning_without_landmarks_says_what_to_do(photos, tmp_path):
    with pytest.raises(JobError, match="no landmarks.*--label_file"):
        convert(photos, tmp_path, ops="align_face(16)")


def test_the_ops_command_lists_every_op_and_what_each_preset_stands_for(capsys):
    assert cli.run(["ops"]) == 0
    listing = capsys.readouterr().out
    assert {*OPS, *PRESETS} <= {line.strip().partition("(")[0] for line in listing.splitlines()}
    assert "flip(axis=horizontal, p=0.5)" in listing and "= crop(25, 57, 128, 128)" in listing


def test_the_ops_command_spells_out_or_refuses_a_recipe(capsys):
    assert cli.run(["ops", "lsun(64)|flip"]) == 0
    assert capsys.readouterr().out == "center_crop|resize(64)|flip\n"
    assert cli.run(["ops", "heavy"]) == 2
    assert capsys.readouterr().err == "error: Unknown op 'heavy'. Did you mean 'heavier'?\n"
