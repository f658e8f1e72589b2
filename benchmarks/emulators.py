"""Emulators of S3 (moto) and Google Cloud Storage (gcp-storage-emulator), on loopback and in memory."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from beam_pipelines import storage
from benchmarks.proxy import Proxy

_ANY_SIGNATURE = "AWS4-HMAC-SHA256 Credential=dummy/20200101/us-east-1/s3/aws4_request"
_EXIT_WITH_PARENT = (
    "import os, threading; threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()"
)
_SERVERS = {
    "s3": "from moto.server import main; main(['-H', '127.0.0.1', '-p', '{port}'])",
    # Google's would save a description of all its objects after every write, though only in memory.
    "gs": "from gcp_storage_emulator import server; server.Storage._write_config_to_file = lambda _: None; "
    "server.create_server('127.0.0.1', {port}, True).run()",
}


@contextlib.contextmanager
def emulator(scheme: str) -> Iterator[int]:
    """Runs the emulator of "s3" or "gs" in a process of its own, and gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen(
        [sys.executable, "-c", f"{_EXIT_WITH_PARENT}; {_SERVERS[scheme].format(port=port)}"],
        env=environment(f"http://127.0.0.1:{port}") | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        while not _listens(port):
            if process.poll() is not None:
                raise RuntimeError(f'The {scheme} emulator did not start: pip install -e ".[dev]"')
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.communicate()


@contextlib.contextmanager
def bucket(scheme: str, port: int, name: str) -> Iterator[Proxy]:
    """Creates a bucket, and sends this process and its children to it through a proxy."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        if scheme == "s3":
            connection.request("PUT", f"/{name}", headers={"Authorization": _ANY_SIGNATURE})
        else:
            connection.request(
                "POST", "/storage/v1/b", json.dumps({"name": name}), {"Content-Type": "application/json"}
            )
        if (status := connection.getresponse().status) != 200:
            raise RuntimeError(f"The {scheme} emulator answered {status} when asked for a bucket.")
    with Proxy(port) as proxy, mock.patch.dict(os.environ, environment(proxy.url), clear=True):
        yield proxy


def environment(endpoint: str) -> dict[str, str]:
    """This process's environment, with no way left to a real store or to real credentials."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "GOOGLE_"))}
    return kept | {
        "STORAGE_EMULATOR_HOST": endpoint,
        "NO_GCE_CHECK": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }


def upload(folder: Path, url: str) -> str:
    """Copies a local folder to `url`, and returns that."""

    def send(path: Path) -> None:
        storage.write(storage.join(url, str(path.relative_to(folder))), path.read_bytes())

    storage.for_each(send, filter(Path.is_file, folder.rglob("*")), at=url)
    return url


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
