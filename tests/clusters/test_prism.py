"""The ordinary command, and a pipeline of one's own, on Prism."""

import signal

import psutil
import pytest

from clusters.fetch import prism_binary
from tests.clusters.jobs import BAD, GOOD, Conversion
from tests.outputs import contents

pytestmark = pytest.mark.clusters

RANDOM = ["--ops=random_resized_crop(20)", "--seed=3"]


@pytest.fixture(scope="module")
def prism():
    return ["--runner=PrismRunner", f"--prism_location={prism_binary()}"]


@pytest.fixture(scope="module")
def plain(prism, images, tmp_path_factory):
    return Conversion(
        images, tmp_path_factory.mktemp("plain") / "out", *RANDOM, *prism, watch_ports=True
    ).finish()


def test_every_file_equals_the_local_runners(plain, local_contents):
    assert contents(plain.output) == local_contents(*RANDOM)


def test_everything_listens_on_loopback_only(plain):
    assert {name[:5] for name, _ in plain.listeners} >= {"prism", "pytho"}
    assert not plain.exposed()


def test_only_our_own_lines_are_printed(plain):
    assert not plain.foreign_lines()
    assert plain.printed.splitlines()[-1] == "2 classes: cat, dog"


def test_too_many_rejects_come_back_as_the_local_runners_message(prism, images, tmp_path):
    flags = ["--size=8", "--max_rejects=1"]
    local = Conversion(images, tmp_path / "local", *flags).finish(status=1)
    job = Conversion(images, tmp_path / "prism", *flags, *prism).finish(status=1)
    message = job.printed.partition("error: ")[2]
    assert "--max_rejects" in message
    assert message == local.printed.partition("error: ")[2].replace(str(local.output), str(job.output))
    assert not job.foreign_lines()


def test_ctrl_c_leaves_no_process_behind(prism, images, tmp_path):
    with Conversion(images, tmp_path / "out", "--size=320", "--encoding=webp", *prism) as job:
        job.wait_until(job.runs)
        started = psutil.Process(job.process.pid).children(recursive=True)
        job.process.send_signal(signal.SIGINT)
        job.finish(status=130)
    assert started
    assert not psutil.wait_procs(started, timeout=30)[1]
    assert job.printed.splitlines()[-1].startswith("Interrupted.")


def test_counters_reach_a_pipeline_of_ones_own(prism, images, tmp_path):
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from beam_pipelines import open_job
    from beam_pipelines.pipeline.graph import build_graph
    from beam_pipelines.runners.worker_pool import worker_pool

    with open_job(images, tmp_path / "out") as job, worker_pool(processes=False) as pool:
        workers = ["--environment_type=EXTERNAL", f"--environment_config={pool}"]
        pipeline = beam.Pipeline(options=PipelineOptions([*prism, *workers]))
        build_graph(pipeline, job)
        result = pipeline.run()
        result.wait_until_finish()
    counters = {c.key.metric.name: c.committed for c in result.metrics().query()["counters"]}
    assert (counters["records"], counters["rejected"]) == (GOOD, BAD)
