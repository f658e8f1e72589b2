"""Flink, Beam's job server and Prism, got through pip, Maven and Go, and kept in a cache folder."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from clusters.errors import ClusterError

FLINK_VERSION = "2.0.1"
RUNNER_VERSION = "2.77.0"
"""Of Beam's Flink runner, which is Java. It need not be the Python package's version."""
PRISM_VERSION = "2.78.0"
"""Nor need this. The Go module of a release may come later than its Python package."""

_JOB_SERVER_SOURCES = Path(__file__).parent / "job_server"
_BEAM_MODULE = "github.com/apache/beam/sdks/v2"
_PRISM_SERVER = "go/pkg/beam/runners/prism/internal/jobservices/server.go"


def cache_folder() -> Path:
    return Path(os.environ.get("CLUSTERS_CACHE") or Path(__file__).parents[1] / ".cache").resolve()


def flink_libraries() -> Path:
    """The `lib` folder of Flink's own distribution."""
    folder = cache_folder() / f"flink-{FLINK_VERSION}"
    if not folder.exists():
        with _workshop(f"Fetching Flink {FLINK_VERSION}") as here:
            package = f"apache-flink-libraries=={FLINK_VERSION}"
            _run(here, sys.executable, "-m", "pip", "install", "--no-deps", "--target=.", package)
            (here / "pyflink" / "lib").rename(folder)
    return folder


def job_server_jar() -> Path:
    """Beam's Flink job server, changed to listen on loopback only."""
    series = FLINK_VERSION.rpartition(".")[0]
    sources = b"".join(path.read_bytes() for path in sorted(_JOB_SERVER_SOURCES.iterdir()))
    digest = hashlib.sha256(sources).hexdigest()[:8]
    jar = cache_folder() / f"flink-{series}-job-server-{RUNNER_VERSION}-{digest}.jar"
    if not jar.exists():
        with _workshop(f"Assembling Beam {RUNNER_VERSION}'s Flink job server") as here:
            shutil.copytree(_JOB_SERVER_SOURCES, here, dirs_exist_ok=True)
            versions = f"-Dbeam.version={RUNNER_VERSION}", f"-Dflink.series={series}"
            _run(here, "mvn", "--batch-mode", "--quiet", *versions, "jar:jar", "shade:shade")
            stock = "target/job-server-0.jar"
            _run(here, "java", "-cp", stock, "BindLoopback.java", stock, "loopback.jar")
            (here / "loopback.jar").rename(jar)
    return jar


def prism_binary() -> Path:
    """Prism, changed to listen on loopback only."""
    binary = cache_folder() / f"prism-{PRISM_VERSION}"
    if not binary.exists():
        with _workshop(f"Building Prism {PRISM_VERSION}") as here:
            release = f"{_BEAM_MODULE}@v{PRISM_VERSION}"
            module = json.loads(_run(here, "go", "mod", "download", "-json", release))
            source = shutil.copytree(module["Dir"], here / "beam", copy_function=shutil.copyfile)
            _bind_loopback(source / _PRISM_SERVER)
            flags = f"-o={here / 'prism'}", "-ldflags=-s -w", "-buildvcs=false"
            _run(source, "go", "build", *flags, "./go/cmd/prism")
            (here / "prism").rename(binary)
    return binary


def find_tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise ClusterError(f"{name} is not on PATH. Flink needs Java 17 (a JDK) and Maven; Prism needs Go.")


def _bind_loopback(server: Path) -> None:
    """Prism listens on every interface, and has no flag for it."""
    code = server.read_text()
    everywhere, loopback = 'fmt.Sprintf(":%d", port)', 'fmt.Sprintf("127.0.0.1:%d", port)'
    if everywhere not in code:
        raise ClusterError(f"This version of Prism opens its port in a new way: see {_PRISM_SERVER}.")
    server.write_text(code.replace(everywhere, loopback))


@contextlib.contextmanager
def _workshop(purpose: str) -> Iterator[Path]:
    """A temporary folder in the cache, so that what is made there can be renamed into place once whole."""
    print(f"{purpose} into {cache_folder()}", file=sys.stderr)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="partial-") as folder:
        yield Path(folder)


def _run(folder: Path, tool: str, *arguments: str) -> str:
    command = [find_tool(tool), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise ClusterError(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout
