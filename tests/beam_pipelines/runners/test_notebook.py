"""Conversions in a real Jupyter kernel, which is reached through socket files."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from jupyter_client import KernelManager

from beam_pipelines import open_dataset
from tests.inputs import class_folders

ROOT = Path(__file__).resolve().parents[3]
DEFINITIONS = """
import time
import numpy as np
from beam_pipelines import *

def paint(sample):
    time.sleep(0.1)  # Long enough for progress to show.
    return sample.with_pixels(np.full_like(sample.pixels, SHADE))

def teacher(batch):
    return np.full((len(batch), 2), SHADE, np.float32)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("notebook")
    class_folders(path / "in", {"cat": 4, "dog": 4})
    return path


@pytest.fixture(scope="module")
def cell(folder):
    """Runs code, and gives what it printed, followed by the exception that ended it."""

    def run(code):
        messages = []
        reply = client.execute_interactive(code, timeout=200, output_hook=messages.append)["content"]
        printed = "".join(message["content"].get("text", "") for message in messages)
        return printed + (f"{reply['ename']}: {reply['evalue']}" if reply["status"] == "error" else "")

    with tempfile.TemporaryDirectory() as short:  # The path of a socket has about 100 characters at most.
        kernel = KernelManager(transport="ipc", ip=f"{short}/k", connection_file=f"{short}/k.json")
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        kernel.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": short, "PYTHONPATH": path})
        client = kernel.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=120)
            assert run(DEFINITIONS) == ""
            yield run
        finally:
            client.stop_channels()
            kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize(("workers", "shade"), [(1, 10), (2, 20), (1, 30)])
def test_cell_after_cell_converts_with_its_own_step_and_teacher(workers, shade, cell, folder):
    said = cell(f"""
SHADE = {shade}
manifest = convert_dataset(
    "in", "out", steps=[paint], teacher=teacher, size=8, encoding="png", overwrite=True,
    progress=True, beam_args=["--direct_num_workers={workers}"],
)
print("finished")""")
    assert said.endswith("finished\n") and "\rConverting" in said and "%|" in said, said
    records = list(open_dataset(folder / "out"))
    assert len(records) == 8
    assert all(np.array_equal(record.embedding, [shade, shade]) for record in records)
    assert all((record.pixels() == shade).all() for record in records)


def test_a_failing_step_shows_its_line_in_the_cell(cell):
    said = cell("""
def broken(sample):
    return 1 / 0
convert_dataset("in", "failed", steps=[broken], beam_args=["--direct_num_workers=2"])""")
    assert said.startswith("JobError: The step broken failed on the sample") and "return 1 / 0" in said, said


def test_a_pipeline_of_ones_own_and_a_report_run(cell, folder):
    said = cell("""
import apache_beam as beam
from beam_pipelines import cli
from transforms import Decode, Encode
with open_job("in", "own") as job, beam.Pipeline(LocalRunner(1)) as pipeline:
    pipeline | ReadSamples(job) | beam.ParDo(Decode()) | beam.ParDo(Encode()) | WriteShards(job)
print("status", cli.run(["report", "own", "--output=page.html", "--direct_num_workers=1"]))""")
    assert "status 0" in said, said
    assert (folder / "page.html").exists() and len(open_dataset(folder / "own")) == 8


def test_a_class_edited_in_a_cell_makes_another_job(cell):
    code = """
class Keep:
    def __call__(self, sample):
        return sample if sample.label == {} else None
manifest = convert_dataset("in", "edited", steps=[Keep()], beam_args=["--direct_num_workers=1"])"""
    assert cell(code.format(0)) == cell(code.format(0)) == ""
    assert "holds the output of another job" in cell(code.format(1))


def test_beam_still_needs_the_patch_and_has_its_hook_back(cell):
    said = cell("""
import sys, apache_beam as beam
assert "apache_beam.runners.interactive" not in sys.modules
try:
    beam.Pipeline(LocalRunner(1)) | beam.Impulse()
finally:
    print("apache_beam.runners.interactive" in sys.modules)""")
    assert "True\n" in said, said
