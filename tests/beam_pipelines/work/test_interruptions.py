"""Real processes, killed or starved halfway. The same job then gives the bytes of an undisturbed one."""

import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
from PIL import Image

from beam_pipelines import open_dataset
from tests.inputs import class_folders
from tests.outputs import contents, rejects, run_command

# The command line, with each sample logged as it is read, and slowed down while the file `slow` exists.
# Samples whose keys match FATAL_KEYS crash their worker.
SLOWED = """
import fnmatch, os, signal, sys, time
from beam_pipelines import cli
from beam_pipelines.stages import read

def logged(*arguments, samples=read._samples):
    for sample in samples(*arguments):
        time.sleep(0.05 * os.path.exists("slow"))
        with open("read.log", "a") as log:
            print(sample.key, file=log)
        if sample.drop is None and fnmatch.fnmatch(sample.key, os.environ.get("FATAL_KEYS", "")):
            os.kill(os.getpid(), signal.SIGSEGV)
        yield sample

read._samples = logged
cli.main(sys.argv[1:])
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers inherit the patch only by forking")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The job's flags, and what it writes when left alone."""
    folder = tmp_path_factory.mktemp("job")
    class_folders(folder / "in", {"a": 300, "b": 300})
    flags = [
        "convert",
        "--input",
        str(folder / "in"),
        "--size=16",
        "--num_shards=3",
        "--direct_num_workers=2",
    ]
    assert run_command(*flags, "--output", folder / "out").returncode == 0
    return [*flags, "--output", "out"], contents(folder / "out")


def start(flags, folder):
    command = [sys.executable, "-c", SLOWED, *flags]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


BLOWS = {
    "driver": (lambda driver, workers: driver.kill(), -signal.SIGKILL),
    "ctrl-c": (lambda driver, workers: os.killpg(driver.pid, signal.SIGINT), 130),
}


@pytest.mark.parametrize("victim", BLOWS)
def test_a_killed_job_leaves_no_process_or_manifest_and_resumes_without_redoing_runs(job, tmp_path, victim):
    flags, expected = job
    strike, status = BLOWS[victim]
    (tmp_path / "slow").touch()
    driver = start(flags, tmp_path)
    wait_for(lambda: list(tmp_path.glob("out/.beam-pipelines/*/runs/*.run")))
    workers = psutil.Process(driver.pid).children(recursive=True)
    strike(driver, workers)
    _, errors = driver.communicate(timeout=120)
    wait_for(lambda: all(map(has_ended, workers)))
    assert (driver.returncode, "Traceback" in errors) == (status, False)
    assert not (tmp_path / "out" / "manifest.json").exists()

    runs = b"".join(path.read_bytes() for path in tmp_path.glob("out/.beam-pipelines/*/runs/*.run"))
    saved = {key for key in (tmp_path / "read.log").read_text().split() if key.encode() in runs}
    for name in ("slow", "read.log"):
        (tmp_path / name).unlink()
    resumed = start(flags, tmp_path)
    resumed.communicate(timeout=120)
    assert resumed.returncode == 0
    assert contents(tmp_path / "out") == expected
    read_again = set((tmp_path / "read.log").read_text().split())
    assert saved and not saved & read_again


def test_a_killed_worker_is_replaced_and_the_job_goes_on(job, tmp_path):
    flags, expected = job
    (tmp_path / "slow").touch()
    driver = start(flags, tmp_path)
    wait_for(lambda: list(tmp_path.glob("out/.beam-pipelines/*/runs/*.run")))
    workers = psutil.Process(driver.pid).children(recursive=True)
    workers[0].kill()
    (tmp_path / "slow").unlink()
    _, errors = driver.communicate(timeout=120)
    assert (driver.returncode, "was killed by SIGKILL" in errors) == (0, True)
    assert all(map(has_ended, workers))
    assert contents(tmp_path / "out") == expected


def test_an_image_that_keeps_crashing_its_worker_costs_only_that_sample(job, tmp_path, monkeypatch):
    monkeypatch.setenv("FATAL_KEYS", "?/123.jpg")
    driver = start(job[0], tmp_path)
    driver.communicate(timeout=120)
    assert driver.returncode == 0
    assert rejects(tmp_path / "out") == dict.fromkeys(["a/123.jpg", "b/123.jpg"], "it crashed a worker twice")


def test_a_job_whose_every_sample_crashes_gives_up_and_blames_none_for_good(job, tmp_path, monkeypatch):
    flags, expected = job
    monkeypatch.setenv("FATAL_KEYS", "*")
    driver = start(flags, tmp_path)
    _, errors = driver.communicate(timeout=300)
    assert (driver.returncode, "Workers keep dying" in errors) == (1, True)
    assert run_command(*flags, cwd=tmp_path).returncode == 0
    assert contents(tmp_path / "out") == expected


# Dies of a red image, in the model or, with FATAL_DECODING set, while the image is decoded for it.
# With DEATHS set, it dies only that often.
TEACHER = """
import os
from transforms.teachers.feed import Feed

def die_of_red(images):
    if (images[..., 0] - images[..., 1] > 250).all(axis=(-1, -2)).any():
        with open("deaths", "a") as deaths:
            print(end="x", file=deaths)
        if os.path.getsize("deaths") <= int(os.environ.get("DEATHS", 100)):
            os._exit(3)
    return images

def embed(images):
    return die_of_red(images).mean(axis=(1, 2))

if "FATAL_DECODING" in os.environ:
    Feed.pixels = lambda *arguments, pixels=Feed.pixels: die_of_red(pixels(*arguments))
"""


@pytest.fixture
def taught(tmp_path):
    """The flags of a job with one red image, `07.png`, in the middle of a batch."""
    (tmp_path / "in").mkdir()
    for number in range(40):
        colour = (255, 0, 0) if number == 7 else (number,) * 3
        Image.new("RGB", (16, 16), colour).save(tmp_path / "in" / f"{number:02}.png")
    (tmp_path / "model.py").write_text(TEACHER)
    return ["convert", "--input=in", "--output=out", "--teacher=model.py:embed", "--direct_num_workers=2"]


def test_a_teacher_that_keeps_crashing_fails_the_job_and_names_its_batch(taught, tmp_path):
    result = run_command(*taught, cwd=tmp_path)
    assert result.returncode == 1
    assert "07.png" in result.stderr.partition("The teacher was running on a batch")[2]
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_a_teacher_that_crashes_twice_costs_no_sample(taught, tmp_path, monkeypatch):
    monkeypatch.setenv("DEATHS", "2")
    assert run_command(*taught, cwd=tmp_path).returncode == 0
    assert (tmp_path / "deaths").read_text() == "xxx"
    assert len(open_dataset(tmp_path / "out")) == 40


def test_an_image_that_crashes_as_it_is_decoded_for_a_teacher_costs_only_that_sample(
    taught, tmp_path, monkeypatch
):
    monkeypatch.setenv("FATAL_DECODING", "1")
    assert run_command(*taught, cwd=tmp_path).returncode == 0
    assert rejects(tmp_path / "out") == {"07.png": "it crashed a worker twice"}


@pytest.mark.parametrize("room", [100, 5_000, 100_000])
def test_a_disk_that_takes_no_more_gives_a_message_and_the_job_resumes(job, tmp_path, room):
    flags, expected = job

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    # Python would leave cut-off bytecode files behind.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = run_command(*flags, cwd=tmp_path, preexec_fn=limit_file_size, env=environment)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "File too large" in result.stderr
    assert not (tmp_path / "out" / "manifest.json").exists()
    assert run_command(*flags, cwd=tmp_path).returncode == 0
    assert contents(tmp_path / "out") == expected
