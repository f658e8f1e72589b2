import pytest

from benchmarks.emulators import upload
from tests.beam_pipelines.pipeline.dataflow.guard import allow_only_loopback
from tests.beam_pipelines.pipeline.dataflow.service import Service
from tests.inputs import class_folders
from tests.stores.fixtures import emulators, store  # noqa: F401


@pytest.fixture(autouse=True)
def refused(monkeypatch):
    hosts = allow_only_loopback(monkeypatch.setattr)
    yield hosts
    assert not hosts


@pytest.fixture
def photos(store, tmp_path):  # noqa: F811
    """The URL of a copy of the folder `tmp_path / "in"`."""
    class_folders(tmp_path / "in", {"cat": 3, "dog": 3})
    return upload(tmp_path / "in", f"{store.url}/in")


@pytest.fixture
def service(store, monkeypatch):  # noqa: F811
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    with Service() as server:
        yield server
        server.shutdown()


@pytest.fixture
def flags(service, store):  # noqa: F811
    """Beam's flags for a job on the stand-in."""
    return [*service.flags, f"--temp_location={store.url}/temp"]
