"""Choosing a device and sharing it, with a stand-in for the framework."""

import fcntl
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import pytest

from tests.transforms.teachers import stand_in
from transforms.decoding import Decoding
from transforms.errors import SetupError
from transforms.sample import Sample
from transforms.teachers import Teacher, devices
from transforms.teachers.devices import Gpus, choose_devices
from transforms.teachers.inference import LoadedTeacher
from transforms.teachers.probe import probe
from transforms.teachers.teacher import KINDS

WORKER = """
import json, sys, numpy as np
from tests.transforms.teachers import stand_in
from transforms.teachers.inference import load
from transforms.teachers.teacher import KINDS, Teacher

KINDS["onnx"] = stand_in.KIND
loaded = load(Teacher(sys.argv[1], _token="one job"))
print("apache_beam" in sys.modules, flush=True)
image = np.full((1, 2, 2, 3), int(input()), np.uint8)
print(json.dumps([loaded.outputs(image)[0].tolist() for _ in range(5)]))
"""


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """No real GPU, and a temporary folder whose path is short enough for a socket."""
    monkeypatch.setattr(devices, "cuda_device_count", lambda: 0)
    monkeypatch.setitem(KINDS, "onnx", stand_in.KIND)
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture
def model(tmp_path):
    def write(**settings):
        (tmp_path / "net.onnx").write_text(json.dumps(settings))
        return tmp_path / "net.onnx"

    return write


def image(value):
    return np.full((1, 2, 2, 3), value, np.uint8)


def has_ended(process):
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_four_workers_share_one_model_on_each_of_two_gpus(model, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", WORKER, model(gpus=2)]
    workers = [subprocess.Popen(command, **pipes) for _ in range(4)]
    assert [worker.stdout.readline() for worker in workers] == ["False\n"] * 4
    for number, worker in enumerate(workers):
        print(number, file=worker.stdin, flush=True)
    rows = np.array([json.loads(worker.communicate()[0]) for worker in workers])
    assert rows[..., 0].tolist() == [[number] * 5 for number in range(4)]
    loads = sorted(line.split() for line in (tmp_path / "loads").read_text().splitlines())
    assert [device for device, _ in loads] == ["cuda:0", "cuda:1"]
    assert set(rows[..., 1].flat) == {int(process) for _, process in loads}
    for _, process in loads:
        times = sorted(rows[rows[..., 1] == int(process)][:, 2:].tolist())
        assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(times))
        deadline = time.monotonic() + 30
        while not has_ended(int(process)):
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_one_worker_keeps_three_gpus_busy_at_once(model):
    loaded = LoadedTeacher(Teacher(model(gpus=3, meet=True), batch_size=2))
    samples = [Sample.from_pixels(str(number), image(number)[0]) for number in range(7)]
    rows = np.array([sample.embedding for sample in loaded.embed(samples, Decoding(3))])
    assert rows[:, 0].tolist() == list(range(7))
    assert len(set(rows[:6, 1])) == 3


def test_failures_on_the_gpu_are_explained_and_the_next_batch_runs(model):
    loaded = LoadedTeacher(Teacher(model(gpus=1)))
    assert (loaded.device, loaded.batch_size, loaded.notice) == ("cuda:0", 256, None)
    with pytest.raises(SetupError, match=r"\(MemoryError.*ran out of memory"):
        loaded.outputs(image(254))
    with pytest.raises(SetupError, match="on the GPU has died"):
        loaded.outputs(image(255))
    value, process, *_ = loaded.outputs(image(7))[0]
    assert value == 7 and process != os.getpid()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"gpus": 0}, "recent driver"), ({"gpus": 1, "no_libraries": True}, "CUDA does not start")],
)
def test_a_gpu_build_takes_the_cpu_only_with_a_notice_and_never_if_asked_for_a_gpu(model, settings, cause):
    result = probe(Teacher(model(**settings, steady=True)))
    assert result.device == "cpu" and "runs on the CPU" in result.notices[0] and cause in result.notices[0]
    assert LoadedTeacher(Teacher(model(**settings), device="cpu")).notice is None
    with pytest.raises(SetupError, match=f"cannot use cuda: .*{cause}"):
        LoadedTeacher(Teacher(model(**settings), device="cuda"))


def test_a_cpu_build_gets_a_notice_only_beside_a_gpu(model, monkeypatch):
    teacher = Teacher(model(gpus=0, cuda_build=False))
    assert LoadedTeacher(teacher).notice is None
    monkeypatch.setattr(devices, "cuda_device_count", lambda: 1)
    assert "Install its build for CUDA" in LoadedTeacher(teacher).notice


def test_a_function_that_is_given_a_gpu_gets_a_notice():
    assert "must move itself to cuda" in probe(Teacher(np.negative, device="cuda")).notices[0]


def test_a_named_device_is_taken_or_refused():
    apple, four = Gpus("X", ("mps",)), Gpus.cuda("X", 4, True)
    assert choose_devices("auto", apple) == choose_devices("mps", apple) == ["mps"]
    assert choose_devices("cuda:2", four) == ["cuda:2"]
    for asked, gpus in (("cuda:4", four), ("mps", four), ("cuda", apple)):
        with pytest.raises(devices.NoGpuError):
            choose_devices(asked, gpus)


def test_a_lock_is_open_for_writing_as_nfs_demands():
    descriptor = devices.lock("test")
    assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
    os.close(descriptor)


def test_a_folder_that_others_can_enter_is_refused():
    os.chmod(os.path.dirname(devices.private_path("test")), 0o755)
    with pytest.raises(SetupError, match="open to other users"):
        devices.private_path("test")
