"""Server processes that are started together, waited for, and certain to be stopped."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from clusters.errors import ClusterError

LOOPBACK = "127.0.0.1"


class Servers:
    """Each server logs to `NAME.log` in `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Sequence[str]) -> None:
        with self.log(name).open("wb") as log:
            # In a process group of its own, so that its children are stopped with it.
            self.running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=offline(),
                start_new_session=True,
            )

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def wait_until(self, ready: Callable[[], object], seconds: float = 300) -> None:
        """Raises ClusterError if a server ends first, or time runs out."""
        deadline = time.monotonic() + seconds
        while not ready():
            for name, process in self.running.items():
                if process.poll() is not None:
                    raise ClusterError(f"The {name} stopped:\n{self.log(name).read_text()[-3000:]}")
            if time.monotonic() > deadline:
                raise ClusterError(f"Still waiting after {seconds} s. The logs are in {self.folder}.")
            time.sleep(0.1)

    def kill(self, name: str) -> None:
        """With SIGKILL, as a crash would."""
        process = self.running.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def close(self) -> None:
        for name in list(self.running):
            self.kill(name)


def offline() -> dict[str, str]:
    """This process's environment, in which cloud libraries do not go looking for credentials."""
    return os.environ | {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0
