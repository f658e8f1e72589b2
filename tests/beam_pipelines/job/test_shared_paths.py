"""A worker without the launcher's mounts: here, the files go away once the job has its claim."""

import shutil

import apache_beam as beam
import numpy as np
import pytest

from beam_pipelines import LocalRunner, ReadSamples, UsageError, WriteShards, open_job
from beam_pipelines.pipeline.launch import worker_errors
from beam_pipelines.sources.python import from_arrays
from beam_pipelines.stages.planning import plan_tasks
from beam_pipelines.stages.read import read_batches
from beam_pipelines.stages.scan import list_parts, scan_part
from tests.inputs import class_folders
from transforms import Decode, Encode

REMEDY = "Mount it at the same path on every worker"


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "in", {"a": 2, "b": 2})
    return tmp_path / "in"


def run(job):
    with worker_errors(), beam.Pipeline(runner=LocalRunner(1)) as pipeline:
        pipeline | ReadSamples(job) | beam.ParDo(Decode()) | beam.ParDo(Encode()) | WriteShards(job)


def test_a_worker_that_cannot_see_the_output_fails_the_job(photos, tmp_path):
    with open_job(photos, tmp_path / "out") as job:
        (tmp_path / "out").rename(tmp_path / "elsewhere")
        with pytest.raises(UsageError, match=f"cannot see --output {tmp_path}/out. {REMEDY}"):
            run(job)
    assert not (tmp_path / "out").exists()


def test_a_job_replayed_after_its_commit_does_nothing_even_without_its_input(photos, tmp_path):
    with open_job(photos, tmp_path / "out", work_dir=tmp_path / "work") as job:
        run(job)
        shutil.rmtree(photos)
        assert list(list_parts(job)) == []


@pytest.mark.parametrize("stage", ["list", "scan", "read"])
@pytest.mark.parametrize("pattern", ["", "*/*.jpg"])
def test_an_empty_mount_point_fails_any_stage_instead_of_making_rejects(stage, pattern, photos, tmp_path):
    with open_job(photos / pattern, tmp_path / "out") as job:
        parts = list(list_parts(job))
        tasks = list(plan_tasks([scan_part(part, job) for part in parts], job))
        photos.rename(tmp_path / "elsewhere")
        photos.mkdir()
        stages = {
            "list": lambda: list(list_parts(job)),
            "scan": lambda: scan_part(parts[0], job),
            "read": lambda: list(read_batches(tasks[0], job)),
        }
        with pytest.raises(UsageError, match=f"cannot see --input {photos}.*{REMEDY}"):
            stages[stage]()


@pytest.mark.parametrize("flag", ["work_dir", "label_file", "teacher"])
def test_every_other_path_is_named_by_its_flag(flag, photos, tmp_path):
    mount = tmp_path / "mount"
    mount.mkdir()
    (mount / "labels.csv").write_text("path,label\na/000.jpg,x\n")
    (mount / "model.py").write_text("def embed(batch):\n    return batch\n")
    value = {"work_dir": mount, "label_file": mount / "labels.csv", "teacher": f"{mount}/model.py:embed"}[
        flag
    ]
    with open_job(photos, tmp_path / "out", **{flag: value}) as job:
        assert list(list_parts(job))
        shutil.rmtree(mount)
        with pytest.raises(UsageError, match=f"cannot see --{flag} {mount}"):
            list(list_parts(job))


def test_an_unseen_temporary_file_names_tmpdir(tmp_path):
    source = from_arrays(np.zeros((4, 8, 8, 3), np.uint8))
    with open_job(source, tmp_path / "out") as job:
        shutil.move(source.spill.path, tmp_path / "elsewhere")
        with pytest.raises(UsageError, match="from_arrays.*TMPDIR"):
            list(list_parts(job))
