"""How worker processes start and end, seen from outside a driver."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from beam_pipelines.runners.failures import WorkerDied

DRIVER = Path(__file__).with_name("driver.py")
LINUX = sys.platform == "linux"


@pytest.fixture
def launch(tmp_path):
    """Starts drivers, each in a process group of its own, which is killed if the test leaves it running."""
    drivers = []

    def launch(scenario, start, python=sys.executable, **environment):
        driver = subprocess.Popen(
            [python, DRIVER, scenario, start, tmp_path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
            start_new_session=True,
        )
        drivers.append(driver)
        return driver

    yield launch
    for driver in drivers:
        if not driver.stdout.closed:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
            driver.communicate()


def last_words(driver):
    """Workers share the driver's output, so this returns only when every one of them has gone."""
    output, errors = driver.communicate(timeout=60)
    assert errors == ""
    return output.splitlines()


@pytest.mark.parametrize(
    ("scenario", "start", "forked"),
    [("describe", "fork", LINUX), ("describe", "spawn", False), ("native_thread", "fork", False)],
)
def test_workers_are_forked_only_when_safe_and_have_one_thread_and_no_address(
    launch, tmp_path, scenario, start, forked
):
    (tmp_path / "local_module.py").write_text("NAME = 'found'")
    (tmp_path / "with space").symlink_to(sys.prefix)
    python = tmp_path / "with space" / Path(sys.executable).relative_to(sys.prefix)
    lines = last_words(launch(scenario, start, python, OMP_NUM_THREADS="2", http_proxy="http://127.0.0.1:1"))
    lines.remove("buffered")
    expected = {"forked": forked, "module": "found", "threads": [1], "rayon": "1", "addresses": []}
    assert [json.loads(line) for line in lines] == [expected, expected]


@pytest.mark.parametrize(
    ("scenario", "start", "report"),
    [("SIGKILL", "fork", "True -9"), ("SIGTERM", "spawn", "True -15"), ("raise", "fork", "failed")],
)
def test_one_workers_end_stops_a_busy_one_and_the_next_run_works(launch, scenario, start, report):
    assert last_words(launch(scenario, start)) == [report, "again", "again"]


@pytest.mark.parametrize(("scenario", "start"), [("busy", "fork"), ("busy", "inline"), ("starting", "spawn")])
def test_ctrl_c_is_a_keyboard_interrupt_in_the_driver_alone(launch, scenario, start):
    driver = launch(scenario, start)
    assert driver.stdout.readline() == "ready\n"
    os.killpg(driver.pid, signal.SIGINT)
    assert last_words(driver)[-1] == "interrupted"


@pytest.mark.parametrize(("scenario", "start"), [("busy", "fork"), ("busy", "spawn"), ("starting", "spawn")])
def test_workers_do_not_outlive_a_killed_driver(launch, scenario, start):
    driver = launch(scenario, start)
    assert driver.stdout.readline() == "ready\n"
    driver.kill()
    assert set(last_words(driver)) <= {"ready"}


def test_a_death_is_described_in_words():
    assert str(WorkerDied(12, -11)) == "Worker process 12 was killed by SIGSEGV."
    assert str(WorkerDied(12, 3)) == "Worker process 12 exited with status 3."
    assert "out of memory" in str(WorkerDied(12, -9))
