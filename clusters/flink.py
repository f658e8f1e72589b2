"""A Flink cluster on loopback: a job manager, task managers of one slot, and a pool of Python workers."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import sys
import urllib.request
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from clusters.fetch import FLINK_VERSION, find_tool, flink_libraries, job_server_jar
from clusters.servers import LOOPBACK, Servers, free_port, is_listening

TASK_MANAGERS = 2
CONVERTING = "{Read, Write}"
"""Part of the name that Flink gives to the step that converts whole tasks."""

# Small and short-lived, so start-up time counts for more than peak speed.
_QUICK_START = "-XX:TieredStopAtLevel=1"
_JVM = ["-Xmx768m", "-XX:+UseSerialGC", _QUICK_START, "-Djava.net.preferIPv4Stack=true"]
_OPENED = ["java.lang", "java.net", "java.io", "java.nio", "sun.nio.ch", "java.util", "java.util.concurrent"]
_ADDRESSES = [
    "jobmanager.bind-host",
    "jobmanager.rpc.address",
    "rest.address",
    "rest.bind-address",
    "taskmanager.bind-host",
    "taskmanager.host",
]
# Flink's start scripts would work these out, but its Python package has only the jars.
_MEMORY = {
    "framework.heap.size": "128m",
    "framework.off-heap.size": "128m",
    "jvm-metaspace.size": "256m",
    "jvm-overhead.max": "192m",
    "jvm-overhead.min": "192m",
    "managed.size": "128m",
    "network.max": "64m",
    "network.min": "64m",
    "task.heap.size": "512m",
    "task.off-heap.size": "0m",
}
_LOGGING = """\
rootLogger.level = INFO
rootLogger.appenderRef.console.ref = console
appender.console.name = console
appender.console.type = CONSOLE
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d %p %c{1} %m%n
"""


class Flink:
    """Made by `flink_cluster`."""

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        with ThreadPoolExecutor() as threads:
            libraries, jar = threads.submit(flink_libraries), threads.submit(job_server_jar)
        self._libraries, self._jar = libraries.result(), jar.result()
        self._rest_port, self._pool_port = free_port(), free_port()
        self._started = 0

    @property
    def url(self) -> str:
        """Of the web interface and the REST API."""
        return f"http://{LOOPBACK}:{self._rest_port}"

    @property
    def beam_args(self) -> list[str]:
        """Beam's flags for a job on this cluster."""
        return [
            "--runner=FlinkRunner",
            f"--flink_master={LOOPBACK}:{self._rest_port}",
            f"--flink_version={FLINK_VERSION.rpartition('.')[0]}",
            f"--flink_job_server_jar={self._jar}",
            f"--job_server_jvm_properties={_QUICK_START}",
            f"--parallelism={TASK_MANAGERS}",
            "--environment_type=EXTERNAL",
            f"--environment_config={LOOPBACK}:{self._pool_port}",
        ]

    def start(self) -> None:
        self._configure()
        self._start_java("job-manager", "entrypoint.StandaloneSessionClusterEntrypoint")
        self.servers.start(
            "worker-pool", [sys.executable, "-m", "clusters.worker_pool", str(self._pool_port)]
        )
        for _ in range(TASK_MANAGERS):
            self.add_task_manager()
        self.servers.wait_until(self.is_ready)

    def is_ready(self) -> bool:
        try:
            return self.get("overview")["taskmanagers"] == TASK_MANAGERS and is_listening(self._pool_port)
        except OSError:
            return False

    def add_task_manager(self) -> None:
        """Flink and `servers` both know it as `task-manager-N`, counting from 1."""
        self._started += 1
        name = f"task-manager-{self._started}"
        self._start_java(name, "taskexecutor.TaskManagerRunner", f"-Dtaskmanager.resource-id={name}")

    def get(self, path: str) -> Any:
        """An answer of Flink's REST API."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/{path}", timeout=120) as answer:
            return json.load(answer)

    def latest_job(self) -> dict[str, Any]:
        latest = max(self.get("jobs/overview")["jobs"], key=lambda job: job["start-time"])
        return self.get(f"jobs/{latest['jid']}")

    def elements_taken(self, step: str) -> dict[str, int]:
        """How many elements each task manager gave to a step of the latest job, such as CONVERTING."""
        job = self.latest_job()
        vertex = next(vertex for vertex in job["vertices"] if step in vertex["name"])
        shares = self.get(f"jobs/{job['jid']}/vertices/{vertex['id']}/taskmanagers")["taskmanagers"]
        return {share["taskmanager-id"]: share["metrics"]["read-records"] for share in shares}

    def counters(self) -> dict[str, int]:
        """The counters of DoFns in the latest job, as `namespace.name`. Complete once the job has ended."""
        (found,) = self.get(f"jobs/{self.latest_job()['jid']}/accumulators")["user-task-accumulators"]
        totals: Counter[str] = Counter()
        for metric in json.loads(found["value"])["metrics"]["attempted"]:
            if metric["urn"] == "beam:metric:user:sum_int64:v1":
                varint = base64.b64decode(metric["payload"])
                value = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint))
                totals["{NAMESPACE}.{NAME}".format(**metric["labels"])] += value
        return dict(totals)

    def _configure(self) -> None:
        folder = self.servers.folder
        settings = {
            **dict.fromkeys(_ADDRESSES, LOOPBACK),
            **{f"taskmanager.memory.{name}": size for name, size in _MEMORY.items()},
            "jobmanager.rpc.port": free_port(),
            "rest.port": self._rest_port,
            "taskmanager.cpu.cores": 1,
            "taskmanager.numberOfTaskSlots": 1,
            "io.tmp.dirs": str(folder),
            "web.tmpdir": str(folder),
            # A dead task manager is noticed after two unanswered heartbeats.
            "heartbeat.interval": "1 s",
            "heartbeat.timeout": "120 s",
            # Past this age, a job that lacks a slot fails at once instead of waiting for a task manager.
            "resourcemanager.standalone.start-up-time": "1 d",
            "pekko.ask.timeout": "120 s",
            "metrics.fetcher.update-interval": "1 s",
            # With Beam's jar on the class path, this saves loading its classes again for every job.
            "classloader.resolve-order": "parent-first",
        }
        (folder / "config.yaml").write_text(json.dumps(settings, indent=2))  # JSON is YAML.
        (folder / "log4j2.properties").write_text(_LOGGING)

    def _start_java(self, name: str, main: str, *arguments: str) -> None:
        folder = self.servers.folder
        jars = [*self._libraries.glob("log4j-*.jar"), *self._libraries.glob("flink-dist-*.jar"), self._jar]
        command = [
            find_tool("java"),
            *_JVM,
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
            f"-Dlog4j.configurationFile={folder / 'log4j2.properties'}",
            f"--class-path={os.pathsep.join(map(str, jars))}",
            f"org.apache.flink.runtime.{main}",
            f"--configDir={folder}",
            *arguments,
        ]
        self.servers.start(name, command)


@contextlib.contextmanager
def flink_cluster(folder: Path) -> Iterator[Flink]:
    """A cluster that is ready for jobs, with its settings and logs in `folder`. Raises ClusterError."""
    with contextlib.closing(Servers(folder.resolve())) as servers:
        cluster = Flink(servers)
        cluster.start()
        yield cluster
