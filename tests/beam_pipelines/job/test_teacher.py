"""Jobs with a teacher. The models here are functions; tests/transforms/teachers has the frameworks."""

import hashlib
import importlib.util
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import UsageError, cli, open_dataset
from beam_pipelines.job import teacher as teacher_module
from beam_pipelines.job.job import make_job
from beam_pipelines.options import Options
from tests.beam_pipelines import models
from tests.inputs import class_folders
from tests.outputs import ONE_PROCESS, contents, convert, rejects, run_command, tf_examples, tf_records
from transforms.teachers import Teacher

MODELS = models.__name__


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "in", {"cat": 11, "dog": 10})
    return tmp_path / "in"


@pytest.fixture
def loads(tmp_path, monkeypatch):
    """The processes that have loaded `Logged`, once for each load."""
    log = tmp_path / "loads"
    log.touch()
    monkeypatch.setenv("LOAD_LOG", str(log))
    return lambda: log.read_text().split()


def pixels(record):
    if record.format == "raw":
        return np.frombuffer(record.image, np.uint8).reshape(record.height, record.width, -1)
    return np.asarray(Image.open(io.BytesIO(record.image)).convert("RGB"))


def command(*arguments):
    return cli.run([*map(str, arguments), *ONE_PROCESS])


@pytest.mark.parametrize("encoding", ["jpeg", "png", "webp", "raw"])
def test_the_teacher_sees_each_view_as_it_is_stored(photos, tmp_path, encoding):
    flags = {"ops": "random_crop(12)", "views": 2, "encoding": encoding, "quality": 20}
    convert(photos, tmp_path / "out", teacher=f"{MODELS}:everything", **flags)
    records = list(open_dataset(tmp_path / "out"))
    assert len({record.embedding.tobytes() for record in records}) > 30
    for record in records:
        np.testing.assert_array_equal(record.embedding, pixels(record).ravel())


@pytest.mark.parametrize(("dtype", "code"), [(None, "<f4"), ("float16", "<f2")])
def test_header_and_manifest_describe_the_embeddings(tf, photos, tmp_path, dtype, code):
    convert(photos, tmp_path / "out", teacher=f"{MODELS}:corners", teacher_scale=2, embedding_dtype=dtype)
    first = tf_records(tf, tmp_path / "out")[0]
    assert (first["emb_shape"], first["use_fp16"]) == (6, int(dtype == "float16"))
    image = np.asarray(Image.open(io.BytesIO(first["image"])))
    assert np.frombuffer(first["embedding"], code).tolist() == [*image[0, 0] / 2, *image[-1, -1] / 2]
    text = (tmp_path / "out/manifest.json").read_text()
    assert json.loads(text)["embedding"] == {"size": 6, "dtype": dtype or "float32", "shape": []}
    assert json.loads(text)["teacher"] == {
        "name": f"{MODELS}:corners",
        "kind": "function",
        "sha256": hashlib.sha256(Path(models.__file__).read_bytes()).hexdigest(),
        "settings": "input: the stored size, RGB, NHWC, (x - 0) / 2; output: 0, 6 values",
    }
    assert str(Path(models.__file__).parent) not in json.dumps({**json.loads(text), "config": None})
    assert str(Path(models.__file__).parent) not in str(first["header"])


def test_what_is_not_finite_or_not_an_image_is_rejected(photos, tmp_path):
    red = {
        str(path.relative_to(photos))
        for path in photos.rglob("*.jpg")
        if np.mean(Image.open(path).split()[0]) > 140
    }
    (photos / "cat/broken.jpg").write_bytes(b"\xff\xd8\xff")
    manifest = convert(photos, tmp_path / "out", teacher=f"{MODELS}:red_is_nan", max_rejects=21)
    assert red and manifest.written == 21 - len(red)
    expected = dict.fromkeys(red, "its embedding is not finite") | {"cat/broken.jpg": "truncated JPEG"}
    assert rejects(tmp_path / "out") == expected


def test_what_float16_cannot_hold_is_rejected(photos, tmp_path):
    flags = {"teacher_scale": 1 / 280, "embedding_dtype": "float16", "max_rejects": 21}
    convert(photos, tmp_path / "out", teacher=f"{MODELS}:corners", **flags)
    assert set(rejects(tmp_path / "out").values()) == {"its embedding is too large for float16"}


def test_a_finished_job_loads_nothing_and_knows_its_teacher(photos, tmp_path, loads):
    model, output = tmp_path / "net.py", tmp_path / "out"
    model.write_text(Path(models.__file__).read_text())
    convert(photos, output, teacher=f"{model}:Logged")
    convert(photos, output, teacher=f"{model}:Logged", teacher_batch_size=3, teacher_device="cpu")
    assert loads() == [str(os.getpid())]
    with pytest.raises(UsageError, match="--teacher_l2 was not given and is now True"):
        convert(photos, output, teacher=f"{model}:Logged", teacher_l2=True)
    with pytest.raises(UsageError, match="--teacher has changed"):
        convert(photos, output, teacher=f"{model}:corners")
    model.write_text(model.read_text() + "# Trained further.\n")
    with pytest.raises(UsageError, match="--teacher has changed"):
        convert(photos, output, teacher=f"{model}:Logged")


def test_a_function_is_also_known_by_the_weights_that_it_names(photos, tmp_path):
    (tmp_path / "weighted.py").write_text(
        "import pathlib, numpy\n"
        "net = lambda batch: batch[:, 0, 0] @ numpy.load(pathlib.Path(__file__).parent / 'w.npy')\n"
    )
    np.save(tmp_path / "w.npy", np.eye(3))
    for _ in range(2):
        convert(photos, tmp_path / "out", teacher=f"{tmp_path}/weighted.py:net")
    np.save(tmp_path / "w.npy", 2 * np.eye(3))
    with pytest.raises(UsageError, match="--teacher has changed"):
        convert(photos, tmp_path / "out", teacher=f"{tmp_path}/weighted.py:net")


def test_a_python_teacher_is_known_by_the_values_that_it_carries(photos, tmp_path):
    def projection(weights):
        return Teacher(lambda batch: batch.mean(axis=(1, 2)) @ weights, l2=True)

    convert(photos, tmp_path / "out", teacher=projection(np.eye(3)))
    convert(photos, tmp_path / "out", teacher=projection(np.eye(3)))
    with pytest.raises(UsageError, match="--teacher has changed"):
        convert(photos, tmp_path / "out", teacher=projection(2 * np.eye(3)))


def test_each_worker_process_loads_once_and_they_write_what_one_does(photos, tmp_path, loads):
    (tmp_path / "net.py").write_text(Path(models.__file__).read_text())
    job = "convert", "--input", photos, "--teacher", "net:Logged", "--output"
    done = run_command(*job, tmp_path / "two", "--direct_num_workers=2", cwd=tmp_path)
    assert "input: the stored size, RGB, NHWC, 0 to 255; output: 0, 6 values" in done.stderr
    assert len(loads()) == len(set(loads())) in (2, 3)  # The probe, and each worker that got work.
    convert(photos, tmp_path / "one", teacher=f"{tmp_path}/net.py:Logged")
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_worker_threads_share_one_model(tmp_path, loads):
    class_folders(tmp_path / "in", {"cat": 200})
    threads = "--direct_num_workers=3", "--direct_running_mode=multi_threading"
    job = "convert", f"--input={tmp_path}/in", f"--output={tmp_path}/out", f"--teacher={MODELS}:Logged"
    assert cli.run([*job, *threads]) == 0
    assert loads() == [str(os.getpid())]


@pytest.mark.parametrize(("processes", "threads"), [(1, 8), (3, 2), (8, 1), (12, 1), (None, 1)])
def test_workers_divide_the_cpus(photos, tmp_path, monkeypatch, processes, threads):
    monkeypatch.setattr(teacher_module, "allotted_cpus", lambda: 8)
    job = make_job(Options.from_flags(input=photos, output=tmp_path / "out", teacher=models.corners))
    assert job.found_teacher.tried([(8, 8)], processes)[0].teacher.threads == threads


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--teacher", "missing.onnx"], "missing.onnx does not exist"),
        (["--teacher", "missing,3"], "missing-symbol.json does not exist"),
        (["--teacher", "nowhere:model"], "module nowhere is neither installed nor in this folder"),
        (["--teacher", f"{MODELS}:absent"], "has no attribute 'absent'"),
        (["--teacher", __file__], "is not a model of a known kind"),
        (
            ["--teacher", f"{MODELS}:corners", "--teacher_output", "logits"],
            "Unknown --teacher_output 'logits'",
        ),
        (["--teacher", f"{MODELS}:corners", "--teacher_mean", "1,2"], "one number or three"),
        (["--teacher", f"{MODELS}:corners", "--teacher_scale", "0"], "cannot be 0"),
        (["--teacher", f"{MODELS}:corners", "--teacher_device", "tpu"], "auto, cpu, cuda or cuda:N"),
        (["--teacher", f"{MODELS}:corners", "--teacher_half"], "Only PyTorch teachers"),
        (["--teacher", f"{MODELS}:red_is_nan", "--teacher_scale", "0.5"], "values that are not finite"),
        (["--teacher_l2"], "--teacher_l2 has no effect without --teacher"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(photos, tmp_path, capsys, flags, message):
    assert command("convert", "--input", photos, "--output", tmp_path / "out", *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not contents(tmp_path / "out")


def test_a_missing_framework_gives_the_pip_line(photos, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if "onnx" in name else find_spec(name))
    (tmp_path / "net.onnx").touch()
    with pytest.raises(UsageError, match="pip install onnxruntime$"):
        convert(photos, tmp_path / "out", teacher=tmp_path / "net.onnx")


def test_a_model_that_crashes_the_probe_is_reported(photos, tmp_path, capsys):
    (tmp_path / "net.py").write_text("import os\nos._exit(7)\n")
    job = f"--input={photos}", f"--output={tmp_path}/out", f"--teacher={tmp_path}/net.py:model"
    assert cli.run(["convert", *job, "--direct_num_workers=2"]) == 2
    assert "died (status 7)" in capsys.readouterr().err


def test_the_trial_run_is_at_the_size_that_the_recipe_gives(photos, tmp_path):
    def only_12_wide(batch):
        return batch[:, 0, :, 0] @ np.eye(12)

    assert convert(photos, tmp_path / "out", ops="resize(12, 9)", teacher=only_12_wide).embedding.size == 12


@pytest.mark.parametrize(
    "model",
    [
        lambda batch: (batch - batch.mean()).mean(axis=(1, 2)),
        lambda batch: batch * np.random.default_rng().integers(2, size=batch.shape),
    ],
    ids=["batch statistics", "dropout"],
)
def test_a_teacher_in_training_mode_is_refused(photos, tmp_path, model):
    with pytest.raises(UsageError, match="saved in training mode"):
        convert(photos, tmp_path / "out", size=8, teacher=model)


def test_a_teacher_that_gives_nearly_one_output_gets_a_notice(photos, tmp_path):
    def scales_its_input(batch):
        return (batch[:, ::4, ::4] - 127.5) / 128

    flags = {"size": 16, "teacher": scales_its_input}
    (notice,) = convert(photos, tmp_path / "twice", teacher_mean=127.5, teacher_scale=128, **flags).notices
    assert "nearly the same output" in notice
    assert not convert(photos, tmp_path / "once", **flags).notices


def test_two_teachers_are_refused(photos, tmp_path, capsys):
    teachers = f"--teacher={MODELS}:everything", f"--teacher={MODELS}:corners"
    assert command("convert", "--input", photos, "--output", tmp_path / "out", *teachers) == 2
    assert "embed --name" in capsys.readouterr().err


class TestEmbedCommand:
    @pytest.mark.parametrize(
        "flags",
        [
            {"encoding": "raw", "channels": 4},
            {"encoding": "webp", "header": "separate", "teacher": f"{MODELS}:everything"},
            {"ops": "random_crop(12)", "views": 3, "seed": 5},
            {"ops": "random_crop(12)", "views": 2, "view_order": "adjacent"},
            {"no_labels": True},
        ],
        ids=["raw", "replaced", "views apart", "views adjacent", "no labels"],
    )
    def test_changes_nothing_but_the_embeddings(self, tf, tmp_path, flags):
        class_folders(tmp_path / "in", {"train/cat": 12, "train/dog": 11, "val/dog": 2, "test": 2})
        old, new = tmp_path / "old", tmp_path / "new"
        before = convert(tmp_path / "in", old, shard_size="6kB", **flags)
        assert len(before.splits["train"].shards) > len(before.splits["val"].shards)
        assert command("embed", "--input", old, "--output", new, "--teacher", f"{MODELS}:corners") == 0

        def others(record):
            return {name: value for name, value in record.items() if not name.startswith("emb")}

        assert sorted(contents(new)) == sorted(contents(old))
        for split in before.splits:
            files = [sorted(folder.glob(f"{split}-*")) for folder in (old, new)]
            for old_file, new_file in zip(*files, strict=True):
                assert [*map(others, tf_examples(tf, new_file))] == [*map(others, tf_examples(tf, old_file))]
            for record in open_dataset(new, split):
                assert record.embedding.tolist() == [*pixels(record)[0, 0, :3], *pixels(record)[-1, -1, :3]]
        after = open_dataset(new).manifest
        for name in ("classes", "num_classes", "recipe", "seed", "views", "header"):
            assert getattr(after, name) == getattr(before, name)

    def test_keeps_the_compression(self, photos, tmp_path):
        convert(photos, tmp_path / "old", compression="gzip")
        job = "embed", "--input", tmp_path / "old", "--output", tmp_path / "new"
        assert command(*job, "--teacher", f"{MODELS}:corners") == 0
        assert (tmp_path / "new/train-00000-of-00001.tfrecord.gz").read_bytes().startswith(b"\x1f\x8b")

    def test_says_what_to_do_with_a_layout_that_holds_no_embeddings(self, photos, tmp_path, capsys):
        convert(photos, tmp_path / "old", layout="imagenet")
        job = "embed", "--input", tmp_path / "old", "--output", tmp_path / "new"
        assert command(*job, "--teacher", f"{MODELS}:corners") == 2
        assert "Give it to convert, with --teacher" in capsys.readouterr().err

    def test_rebalances_the_shards_after_rejects(self, photos, tmp_path):
        convert(photos, tmp_path / "old", num_shards=3)
        job = "embed", "--input", tmp_path / "old", "--output", tmp_path / "new", "--max_rejects=21"
        assert command(*job, "--teacher", f"{MODELS}:red_is_nan") == 0
        kept = [
            record.key for record in open_dataset(tmp_path / "old") if pixels(record)[..., 0].mean() <= 140
        ]
        new = open_dataset(tmp_path / "new")
        assert [record.key for record in new] == kept and len(kept) < 21
        counts = [shard.records for shard in new.manifest.splits["train"].shards]
        assert len(counts) == 3 and max(counts) - min(counts) <= 1

    def test_refuses_its_own_input_and_what_is_no_dataset(self, photos, tmp_path, capsys):
        convert(photos, tmp_path / "old")
        job = "embed", "--teacher", f"{MODELS}:corners", "--output", tmp_path / "old", "--overwrite"
        assert command(*job, "--input", tmp_path / "old") == 2
        assert "is never written to" in capsys.readouterr().err
        assert command(*job, "--input", photos) == 2
        assert "has no manifest.json" in capsys.readouterr().err
