"""The job travels beside the graph."""

import os
import pickle
import shutil

import apache_beam as beam
import numpy as np
import pytest

from beam_pipelines import LocalRunner, UsageError, open_job
from beam_pipelines.pipeline.graph import build_graph
from beam_pipelines.pipeline.sent_job import SentJob
from beam_pipelines.storage import settings
from tests.inputs import Listed, class_folders
from tests.outputs import contents, convert


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "in", {"a": 2})
    return tmp_path / "in"


def graph_bytes(input, output, **flags):
    with open_job(input, output, **flags) as job:
        build_graph(pipeline := beam.Pipeline(LocalRunner(1)), job)
        return pipeline.to_runner_api().ByteSize()


@pytest.mark.parametrize("taught", [False, True])
def test_the_graph_does_not_grow_with_class_names_or_with_a_teacher(tmp_path, taught):
    def size(count):
        weights = np.random.default_rng(0).random(count)
        source = Listed([("one", 0)], class_names=list(map(str, weights)))
        flags = {"teacher": lambda batch: batch[:, 0, 0] * weights[0]} if taught else {}
        return graph_bytes(source, tmp_path / str(count), **flags)

    assert size(20_000) < size(2) + 2_000 < 200_000


def test_a_worker_takes_the_launchers_stores_only_when_it_asks_for_the_job(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "_launchers", {})
    with open_job(photos, tmp_path / "out") as job:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://launchers.invalid")
        pickled = pickle.dumps((job.work, SentJob(job)))
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")
        _, sent = pickle.loads(pickled)
        assert settings.access_to("gs://bucket").endpoint is None
        assert sent.receive().options == job.options
        assert settings.access_to("gs://bucket").endpoint == "http://launchers.invalid"
        assert "STORAGE_EMULATOR_HOST" not in os.environ


def test_nothing_is_sent_into_a_finished_dataset(photos, tmp_path):
    convert(photos, tmp_path / "out")
    before = contents(tmp_path / "out")
    with open_job(photos, tmp_path / "out") as job:
        assert SentJob(job).receive() is None
        assert contents(tmp_path / "out") == before


def test_a_worker_without_the_work_folder_says_so(photos, tmp_path):
    with open_job(photos, tmp_path / "out", work_dir=tmp_path / "work") as job:
        sent = SentJob(job)
        shutil.rmtree(tmp_path / "work")
        with pytest.raises(UsageError, match="cannot see --work_dir"):
            sent.receive()
