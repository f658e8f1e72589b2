"""The project as a user installs it: outside the checkout, with only what the base install brings."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.inputs import class_folders

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **details):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **details
    ).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Snapshot"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize(("source", "numpy"), [("wheel", "numpy>=2"), ("git", "numpy<2")])
def test_the_installed_command_converts_and_verifies(repository, tmp_path, source, numpy):
    if numpy == "numpy<2" and sys.version_info >= (3, 13):
        numpy = "numpy"
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    programs = tmp_path / "an environment" / "bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "python", "-m", "pip", "install", "--quiet", requirement, numpy)
    class_folders(tmp_path / "in", {"a": 5, "b": 5})
    flags = ["--runner=DirectRunner", "--input=in", "--output=out", "--size=8", "--direct_num_workers=2"]
    run(programs / "python", "-m", "beam_pipelines.convert", *flags, cwd=tmp_path)
    assert run(programs / "beam-pipelines", "verify", "out", cwd=tmp_path) == "OK: 10 records in 1 shard.\n"
