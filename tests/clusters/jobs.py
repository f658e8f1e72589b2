"""The ordinary command, run while a test watches."""

import contextlib
import ipaddress
import signal
import subprocess
import sys
import time

import psutil

from tests.inputs import class_folders, write_files

GOOD, BAD = 400, 3


def write_images(folder):
    class_folders(folder, {"cat": GOOD // 2, "dog": GOOD // 2})
    return write_files(folder, {f"cat/bad{number}.jpg": b"not an image" for number in range(BAD)})


class Conversion:
    """With `watch_ports`, waiting notes each address on which anything that the tests started listens."""

    def __init__(self, images, output, *flags, watch_ports=False):
        command = [sys.executable, "-m", "beam_pipelines.convert", f"--input={images}", f"--output={output}"]
        self.output = output
        self.listeners = set()
        self._watch_ports = watch_ports
        self._log = output.with_suffix(".log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--num_shards=3", *flags], stdout=log, stderr=log, preexec_fn=_heed_ctrl_c
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    @property
    def printed(self):
        return self._log.read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + 600
        while True:
            ended = self.process.poll() is not None
            if condition():
                return
            assert not ended and time.monotonic() < deadline, self.printed
            if self._watch_ports:
                self.listeners |= _listeners()
            time.sleep(0.5)

    def finish(self, status=0):
        with self:
            self.wait_until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.printed
        return self

    def runs(self):
        return list(self.output.rglob("*.run"))

    def foreign_lines(self):
        """What was printed before our closing message, other than progress."""
        lines = self.printed.splitlines()
        closing = next(
            n for n, line in enumerate(lines) if line.startswith(("Wrote", "error:", "Interrupted"))
        )
        ours = ("Scanning", "Planning", "Converting", "Merging", "Assembling")
        return [line for line in lines[:closing] if not line.startswith(ours)]

    def exposed(self):
        """The listeners that another machine could reach."""
        return {(name, ip) for name, ip in self.listeners if not _is_loopback(ip)}


def _heed_ctrl_c():
    """A shell makes its background jobs ignore it, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _listeners():
    found = set()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN:
                    found.add((process.name(), connection.laddr.ip))
    return found


def _is_loopback(ip):
    return ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
