"""Buckets on emulators. To use them in another folder, import `emulators` and `store` in its conftest.py."""

import contextlib
import functools
import itertools
import tempfile
import uuid
from typing import NamedTuple

import pytest

from beam_pipelines import storage
from beam_pipelines.storage import failures
from benchmarks.emulators import bucket, emulator
from benchmarks.proxy import Proxy

only_gs = pytest.mark.parametrize("store", ["gs"], indirect=True)
"""For what does not depend on the client. Google's emulator is the quicker one."""
only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


class Bucket(NamedTuple):
    url: str
    proxy: Proxy

    def spoil(self, faults, kind=None, target=""):
        """The next requests of a kind, to a target with this in its name, meet `faults` in turn."""
        left = iter(faults)
        self.proxy.fault = lambda asked: (
            next(left, None) if kind in (None, asked.kind) and target in asked.target else None
        )

    def spoil_always(self, fault, kind=None, target=""):
        self.spoil(itertools.repeat(fault), kind, target)

    @contextlib.contextmanager
    def watch(self):
        """Gives a list, which afterwards has the kinds of the requests made meanwhile."""
        kinds, start = [], len(self.proxy.requests)
        yield kinds
        kinds += [request.kind for request in self.proxy.requests[start:]]


def remote_contents(url):
    """The bytes of every file below `url`, hidden ones too."""
    found = {}
    for entry in storage.list_dir(url):
        path = storage.join(url, entry.name)
        below = remote_contents(path) if entry.is_dir else {"": storage.read(path)}
        found |= {f"{entry.name}/{name}".rstrip("/"): data for name, data in below.items()}
    return found


@pytest.fixture(scope="session")
def emulators():
    """A function from a scheme to the port of its emulator, which starts when first asked for."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda scheme: stack.enter_context(emulator(scheme)))


@pytest.fixture(params=["gs", "s3"])
def store(request, emulators, monkeypatch, tmp_path_factory):
    """An empty bucket. Retries do not wait, and the machine's locks and copies are the test's own."""
    scheme, name = request.param, f"test-{uuid.uuid4().hex}"
    monkeypatch.setattr(failures, "PAUSES", (0.001,) * len(failures.PAUSES))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("machine")))
    monkeypatch.setenv("TMPDIR", tempfile.gettempdir())
    with bucket(scheme, emulators(scheme), name) as proxy:
        yield Bucket(f"{scheme}://{name}", proxy)
