"""What fails before launch, and what workers are told to install. None of it needs Dataflow's client."""

import dataclasses
import email
import importlib.metadata
import socket
import sys
import threading
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from beam_pipelines import UsageError, cli, convert_dataset, storage
from beam_pipelines.job.job import make_job
from beam_pipelines.options import Options
from beam_pipelines.pipeline.dataflow.launch import DataflowLauncher
from beam_pipelines.pipeline.dataflow.requirements import worker_needs
from beam_pipelines.pipeline.dataflow.wheel import write_wheel
from beam_pipelines.sources.python import from_arrays
from tests.beam_pipelines.pipeline.dataflow.guard import OutsideCall, allow_only_loopback
from tests.inputs import class_folders, image_bytes
from tests.stores.fixtures import only_gs

ROOT = Path(__file__).resolve().parents[4]
TEACHER = b"import yaml, json\n\ndef mean(batch):\n    return batch.mean(axis=(1, 2))\n"


def own_step(sample):
    return sample


def requirements(input, output, steps=(), **flags):
    needs = worker_needs(make_job(Options.from_flags(input=input, output=output, **flags), steps), steps)
    assert not needs.own_modules
    return {found.name.lower(): str(found.specifier) for found in map(Requirement, needs.requirements)}


def test_the_guard_stops_a_call_before_it_is_made(monkeypatch):
    made = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: made.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: made.append(arguments))
    refused = allow_only_loopback(monkeypatch.setattr)
    with pytest.raises(OutsideCall):
        socket.getaddrinfo("example.invalid", 80)
    with socket.socket() as connection, pytest.raises(OutsideCall):
        connection.connect(("example.invalid", 80))
    assert (made, refused) == ([], ["example.invalid"] * 2)


@only_gs
@pytest.mark.parametrize("flag", ["input", "output", "work_dir", "label_file", "class_file", "teacher"])
def test_a_local_path_is_refused_with_the_remedy(flag, photos, store, flags, service, tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("path,label\ncat/000.jpg,a\n")
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    (tmp_path / "model.py").write_bytes(TEACHER)
    names = {
        "input": "in",
        "label_file": "labels.csv",
        "class_file": "classes.txt",
        "teacher": "model.py:mean",
    }
    given = {"input": photos, "output": f"{store.url}/out", flag: tmp_path / names.get(flag, "new")}
    assert cli.run(["convert", *(f"--{name}={value}" for name, value in given.items()), *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: --{flag} {tmp_path}") and line.endswith("Give a gs:// URL.")
    assert not (service.jobs or storage.exists(f"{store.url}/out") or (tmp_path / "new").exists())


@only_gs
def test_a_source_in_a_temporary_file_is_refused(store, flags):
    with pytest.raises(UsageError, match="temporary file of from_arrays.*Save the data in a bucket"):
        convert_dataset(from_arrays(np.zeros((4, 8, 8, 3), np.uint8)), f"{store.url}/out", beam_args=flags)


@only_gs
@pytest.mark.parametrize("flag", ["--project", "--region", "--temp_location"])
def test_a_missing_flag_is_named(flag, photos, store, flags):
    with pytest.raises(UsageError, match=f"^Dataflow needs {flag}"):
        convert_dataset(photos, f"{store.url}/out", beam_args=[f for f in flags if not f.startswith(flag)])


@only_gs
@pytest.mark.parametrize("flag", ["--setup_file", "--extra_package", "--template_location"])
def test_a_flag_that_cannot_work_is_named(flag, photos, store, flags, tmp_path):
    with pytest.raises(UsageError, match=flag):
        convert_dataset(photos, f"{store.url}/out", beam_args=[*flags, f"{flag}={tmp_path}/absent"])


@only_gs
def test_a_missing_extra_is_named(photos, store, flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "beam_pipelines.runners.dataflow", None)
    with pytest.raises(UsageError, match=r'pip install "beam-pipelines\[gcp\]"'):
        convert_dataset(photos, f"{store.url}/out", beam_args=flags)


@only_gs
def test_code_that_workers_cannot_import_is_refused(photos, store, flags, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="cannot import tests, .* --setup_file"):
        convert_dataset(photos, f"{store.url}/out", steps=[own_step], beam_args=flags)
    (tmp_path / "my_model.py").write_bytes(TEACHER)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UsageError, match="cannot import my_model, .* --setup_file"):
        convert_dataset(photos, f"{store.url}/out", teacher="my_model:mean", beam_args=flags)


@only_gs
def test_a_step_that_cannot_be_pickled_is_refused(photos, store, flags):
    state = threading.local()
    with pytest.raises(UsageError, match="cannot be pickled"):
        convert_dataset(photos, f"{store.url}/out", steps=[lambda sample: state and sample], beam_args=flags)


@only_gs
def test_workers_get_this_machines_image_libraries_and_only_the_client_in_use(photos, store):
    wanted = requirements(photos, f"{store.url}/out")
    for name in ("apache-beam", "numpy", "pillow", "simplejpeg"):
        assert wanted[name] == f"=={importlib.metadata.version(name)}"
    assert {"google-cloud-storage", "fsspec", "h5py"} <= wanted.keys()
    assert not {"boto3", "pytest", "tensorflow", "tensorflow-cpu", "torch", "lmdb"} & wanted.keys()


@only_gs
def test_what_a_teachers_file_imports_is_pinned(photos, store):
    storage.write(f"{store.url}/model.py", TEACHER)
    wanted = requirements(photos, f"{store.url}/out", teacher=f"{store.url}/model.py:mean")
    assert wanted["pyyaml"] == f"=={importlib.metadata.version('pyyaml')}"


def test_a_teachers_framework_is_pinned(tmp_path):
    class_folders(tmp_path / "in", {"a": 1})
    (tmp_path / "model.keras").write_bytes(image_bytes(0))  # It is not loaded yet.
    wanted = requirements(tmp_path / "in", tmp_path / "out", teacher=tmp_path / "model.keras")
    (name,) = wanted.keys() & {"tensorflow", "tensorflow_cpu", "tensorflow-cpu"}
    for package in (name, "keras"):
        assert wanted[package] == f"=={importlib.metadata.version(package)}"
    assert "google-cloud-storage" not in wanted


def test_a_step_in_the_main_script_travels_whole_and_its_libraries_are_pinned(tmp_path):
    class_folders(tmp_path / "in", {"a": 1})
    script = types.ModuleType("__main__")
    exec("import yaml\ndef step(sample):\n    return sample.replace(text=yaml.dump(1))", vars(script))
    wanted = requirements(tmp_path / "in", tmp_path / "out", steps=[script.step])
    assert wanted["pyyaml"] == f"=={importlib.metadata.version('pyyaml')}"


def test_the_wheel_holds_both_packages_and_only_the_given_requirements(tmp_path):
    with zipfile.ZipFile(write_wheel(tmp_path, ["numpy==1.2.3"])) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    sources = [path for name in ("beam_pipelines", "transforms") for path in (ROOT / name).rglob("*.py")]
    assert {name for name in files if ".py" in name} == {str(path.relative_to(ROOT)) for path in sources}
    (metadata,) = (email.message_from_bytes(files[name]) for name in files if name.endswith("/METADATA"))
    assert metadata.get_all("Requires-Dist") == ["numpy==1.2.3"]


@only_gs
def test_s3_is_refused_where_workers_would_have_no_keys(photos, flags, service):
    with pytest.raises(UsageError, match="no keys for --output s3://bucket/out.*--sdk_container_image"):
        job = make_job(Options.from_flags(input=photos, output=f"{photos}-out"), ())
        job = dataclasses.replace(job, work=dataclasses.replace(job.work, output="s3://bucket/out"))
        DataflowLauncher(flags, progress=False).prepare(job, ())
