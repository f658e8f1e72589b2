"""What we add to Beam's flags, and the failures that come before a job."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_pipelines.errors import UsageError
from beam_pipelines.runners.portable import with_defaults
from clusters import fetch
from clusters.errors import ClusterError
from clusters.servers import free_port
from tests.clusters.jobs import Conversion


@pytest.fixture
def master():
    """The flag for a server that answers as a Flink 1.20 with seven free slots does."""

    class Overview(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            answer = {"flink-version": "1.20.3", "slots-total": 9, "slots-available": 7}
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Overview) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"--flink_master=127.0.0.1:{server.server_port}"
        server.shutdown()


def options(*flags):
    return PipelineOptions(with_defaults("FlinkRunner", flags)).get_all_options()


def test_a_job_takes_the_clusters_free_slots_and_version(master):
    found = options(master)
    assert (found["parallelism"], found["flink_version"]) == (7, "1.20")


def test_the_users_flags_win(master):
    found = options(master, "--parallelism=2", "--sdk_worker_parallelism", "5")
    assert (found["parallelism"], found["sdk_worker_parallelism"]) == (2, "5")


def test_no_two_jobs_share_a_name():
    first, second = (options("--job_name=faces")["job_name"] for _ in range(2))
    assert first.startswith("faces-")
    assert first != second


def test_other_runners_get_their_flags_untouched():
    assert with_defaults("DataflowRunner", ["--job_name=faces"]) == ["--job_name=faces"]


def test_an_absent_cluster_is_named():
    flag = f"--flink_master=127.0.0.1:{free_port()}"
    with pytest.raises(UsageError, match=f"No Flink answers at {flag}"):
        options(flag)


@pytest.mark.clusters
def test_a_job_server_that_cannot_start_says_why(images, tmp_path):
    jar = tmp_path / "empty.jar"
    jar.touch()
    job = Conversion(images, tmp_path / "out", "--runner=FlinkRunner", f"--flink_job_server_jar={jar}")
    assert "corrupt jarfile" in job.finish(status=1).printed
    assert not job.foreign_lines()


@pytest.mark.parametrize(("get", "tool"), [(fetch.prism_binary, "go"), (fetch.job_server_jar, "mvn")])
def test_a_missing_tool_is_named_and_leaves_nothing_in_the_cache(get, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERS_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ClusterError, match=f"{tool} is not on PATH"):
        get()
    assert not list(tmp_path.iterdir())
