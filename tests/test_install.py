"""The project as a user installs it: outside the checkout, with only what the base install brings.

One environment has the lowest version of Python and of each requirement, and the other the newest.
"""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from beam_pipelines import open_dataset
from tests.inputs import class_folders, image_bytes, write_files

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEWEST_PYTHON = "3.14"  # The newest for which Beam has wheels.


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


@pytest.fixture(scope="module", params=["lowest", "newest"])
def programs(request, repository, tmp_path_factory):
    """The `bin` of an environment: the lowest versions with our wheel, or the newest with our git URL."""
    folder, pins = tmp_path_factory.mktemp(request.param), []
    python, project = NEWEST_PYTHON, f"git+{repository.as_uri()}"
    if request.param == "lowest":
        run(sys.executable, "-m", "build", "--outdir", folder / "dist", repository)
        python, (project,) = PROJECT["requires-python"].removeprefix(">="), (folder / "dist").glob("*.whl")
        pins = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    run("micromamba", "create", "-qy", "-p", folder / "python", "-c", "conda-forge", f"python={python}")
    programs = folder / "an environment" / "bin"
    run(folder / "python/bin/python", "-m", "venv", programs.parent)
    run(programs / "python", "-m", "pip", "install", "--quiet", project, *pins)
    return programs


def test_beam_is_at_an_end_of_its_range(programs):
    (beam,) = (each for each in map(Requirement, PROJECT["dependencies"]) if each.name == "apache-beam")
    ends = {each.operator: Version(each.version).minor for each in beam.specifier}
    found = run(programs / "python", "-c", "import importlib.metadata as m; print(m.version('apache-beam'))")
    assert Version(found).minor == (ends[">="] if "lowest" in programs.parts[-3] else ends["<"] - 1)


def test_the_installed_command_converts_and_verifies(programs, tmp_path):
    class_folders(tmp_path / "in", {"a": 5, "b": 5})
    flags = ["--runner=DirectRunner", "--input=in", "--output=out", "--size=8", "--direct_num_workers=2"]
    run(programs / "python", "-m", "beam_pipelines.convert", *flags, cwd=tmp_path)
    assert run(programs / "beam-pipelines", "verify", "out", cwd=tmp_path) == "OK: 10 records in 1 shard.\n"


def test_the_formats_that_need_a_library_are_read(programs, tmp_path):
    def convert(input, output, *flags):
        run(
            programs / "beam-pipelines", "convert", "--input", input, "--output", output, *flags, cwd=tmp_path
        )
        dataset = open_dataset(tmp_path / output)
        return dataset, sorted(dataset, key=lambda record: record.key)

    box = "<bndbox><xmin>2</xmin><ymin>4</ymin><xmax>12</xmax><ymax>10</ymax></bndbox>"
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 24, "height": 16}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 4, 10, 6]}],
        "categories": [{"id": 1, "name": "kite"}],
    }
    texts = {
        "labels.csv": "file,label,caption\na.jpg,chat,un café\nb.jpg,chien,deux thés\n",
        "labels.jsonl": '{"file": "a.jpg", "label": "chat"}\n{"file": "b.jpg", "label": "chien"}\n',
        "job.yaml": "label_file: labels.csv\ntext_column: caption\nlayout: parquet\n",
        "coco/annotations.json": json.dumps(coco),
        "voc/a.xml": f"<annotation><object><name>kite</name>{box}</object></annotation>",
    }
    images = ("in/a.jpg", "in/b.jpg", "coco/a.jpg", "voc/a.jpg")
    write_files(tmp_path, {name: text.encode() for name, text in texts.items()})
    write_files(tmp_path, {name: image_bytes(seed) for seed, name in enumerate(images)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"] = np.full((2, 8, 8, 3), 7, np.uint8)

    assert [each.text for each in convert("in", "parquet", "--config=job.yaml")[1]] == [
        "un café",
        "deux thés",
    ]
    assert convert("parquet/data", "again")[0].classes == ["chat", "chien"]
    assert convert("in", "lines", "--label_file=labels.jsonl")[0].classes == ["chat", "chien"]
    for name in ("coco", "voc"):
        [record] = convert(name, f"{name}.out")[1]
        assert record.columns["objects/box"][0, 2:].tolist() == [12, 10]
    assert [each.pixels().max() for each in convert("a.h5", "arrays", "--encoding=png")[1]] == [7, 7]


def test_the_workarounds_for_beam_hold(programs, repository):
    run(programs / "python", "-m", "pip", "install", "--quiet", "pytest", "psutil")
    files = [f"tests/beam_pipelines/runners/test_{name}.py" for name in ("local", "patches", "failures")]
    assert " passed" in run(programs / "python", "-m", "pytest", "-q", *files, cwd=repository)


def test_each_extra_has_the_name_under_which_older_pips_look_for_it():
    assert [name for name in PROJECT["optional-dependencies"] if "_" in name] == []
