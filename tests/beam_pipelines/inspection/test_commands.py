"""What holds for all four commands."""

import json
import subprocess
import sys

import pytest

from beam_pipelines.layouts import LAYOUTS
from tests.beam_pipelines.inspection.datasets import command
from tests.beam_pipelines.inspection.report.planted import encoded, scene
from tests.inputs import write_files
from tests.outputs import ONE_PROCESS, convert


@pytest.mark.parametrize("name", ["preview", "extract", "compare", "report"])
def test_help_imports_nothing_heavy(name):
    arguments = [sys.executable, "-X", "importtime", "-m", "beam_pipelines", name, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"numpy", "PIL", "apache_beam", "transforms"}


@pytest.mark.parametrize(
    "flags",
    [{"compression": "gzip"}, *({"layout": name} for name in LAYOUTS if name != "object_detection")],
    ids=str,
)
def test_every_layout_can_be_inspected(tmp_path, flags):
    files = {f"{'ab'[n % 2]}/{n}.png": encoded(scene(n % 5, (32, 32))) for n in range(6)}
    photos, data = write_files(tmp_path / "in", files), tmp_path / "data"
    if "distill" in flags.get("layout", ""):
        flags = flags | {"teacher": lambda batch: batch.mean(axis=(1, 2)), "teacher_size": 8}
    convert(photos, data, **flags)
    assert command("preview", data, "--output", tmp_path / "sheet.png") == 0
    assert command("extract", data, "--output", tmp_path / "back") == 0
    assert len(list((tmp_path / "back").glob("train/[ab]/*"))) == 6
    convert(tmp_path / "back" / "train", tmp_path / "again")
    if flags.get("layout") != "imagenet":  # Its JPEGs come back under other names.
        assert command("compare", tmp_path / "again", data, "--ignore", "embedding") == 0
    assert command("report", data, "--output", tmp_path / "report.html", *ONE_PROCESS) == 0
    [group] = json.loads((tmp_path / "report.json").read_text())["duplicates"]["groups"]
    assert [member["key"] for member in group["members"]] == ["a/0.png", "b/5.png"]
