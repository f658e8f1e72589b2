"""What can be checked of docker/ without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from clusters import fetch
from tests.inputs import class_folders

ROOT = Path(__file__).resolve().parents[2]
DOCKERFILE = ROOT / "docker" / "Dockerfile"
VERSIONS = dict(word.split("=", 1) for word in shlex.split((ROOT / "docker/.env").read_text(), comments=True))


def run(*command, **details):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **details)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tool(name):
    return Path(sys.executable).with_name(name)


def test_the_versions_are_those_that_the_project_is_tested_with():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (beam,) = (found for found in map(Requirement, project["dependencies"]) if found.name == "apache-beam")
    assert VERSIONS["BEAM_VERSION"] in beam.specifier
    assert VERSIONS["PYTHON_VERSION"] in Requirement(f"python{project['requires-python']}").specifier
    assert VERSIONS["FLINK_VERSION"] == fetch.FLINK_VERSION
    assert VERSIONS["FLINK_SERIES"] == fetch.FLINK_VERSION.rpartition(".")[0]
    assert VERSIONS["JOB_SERVER_VERSION"] == fetch.RUNNER_VERSION


@pytest.mark.clusters
def test_the_dockerfile_passes_hadolint():
    assert run(tool("hadolint"), "--failure-threshold=style", DOCKERFILE) == ""


@pytest.mark.clusters
def test_compose_takes_the_versions_and_publishes_only_on_loopback():
    command = [tool("docker-compose"), "--profile=*", "config", "--format=json"]
    services = json.loads(run(*command, cwd=ROOT / "docker"))["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [(port["host_ip"], port["target"]) for port in ports] == [("127.0.0.1", 8081)]
    assert "host" not in {service.get("network_mode") for service in services.values()}
    assert services["task-manager"]["image"] == f"flink:{fetch.FLINK_VERSION}-java17"
    declared = set(re.findall(r"^ARG (\w+)", DOCKERFILE.read_text(), re.MULTILINE))
    for name in ("worker", "gpu"):
        assert services[name]["build"]["args"] == {arg: VERSIONS.get(arg, "") for arg in declared}
        assert services[name]["platform"] == services["convert"]["platform"] == "linux/amd64"
    assert services["worker"]["volumes"] == services["convert"]["volumes"]


@pytest.mark.install
def test_the_worker_images_steps_give_a_working_install(tmp_path):
    """Its COPY and RUN lines, in an empty environment where Docker would have Beam's image."""
    context, programs = tmp_path / "context", tmp_path / "environment" / "bin"
    context.mkdir()
    run(sys.executable, "-m", "venv", programs.parent)
    environment = os.environ | VERSIONS | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    admitted = re.findall(r"^!(.+)", DOCKERFILE.with_suffix(".dockerignore").read_text(), re.MULTILINE)
    stage = DOCKERFILE.read_text().split("\nFROM ")[1]
    for instruction, rest in re.findall(r"^(COPY|RUN) (.+)", stage, re.MULTILINE):
        if instruction == "RUN":
            run("sh", "-c", rest, cwd=context, env=environment)
            continue
        *sources, target = rest.split()
        for source in sources:
            assert source in admitted
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, context / target)
    class_folders(tmp_path / "in", {"a": 3})
    run(programs / "beam-pipelines", "convert", "--input=in", "--output=out", "--size=8", cwd=tmp_path)
    assert run(programs / "beam-pipelines", "verify", "out", cwd=tmp_path) == "OK: 3 records in 1 shard.\n"
    clients = "import beam_pipelines.storage.gcs, beam_pipelines.storage.s3"
    run(programs / "python", "-c", clients, cwd=tmp_path)
