"""Runs one command of the manual in the current folder, and checks what it wrote."""

import ast
import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import apache_beam as beam
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.testing.util import assert_that, is_not_empty

from beam_pipelines import LocalRunner, cli
from tests.manual.inputs import IMAGES, provide
from tests.manual.pages import ROOT, product_arguments
from tests.outputs import ONE_PROCESS
from transforms import Sample

# A URL, an address, a runner that is not ours, or Beam's default runner, which downloads Prism.
_REACHES_OUT = re.compile(
    r"://|\b(?!Local|Direct)[A-Z]\w*Runner\b|--runner[= ](?!Local|Direct)|_master\b|_endpoint\b|Pipeline\(\)"
)
_HOW_TO_LIST = "Add it to tests/manual/not_run.py, with the reason or the test that covers it"


def run_shell(command):
    _refuse_if_it_reaches_out(command)
    arguments = product_arguments(command)
    if arguments is None:
        assert command.startswith("python -m examples."), f"Cannot run `{command}`. {_HOW_TO_LIST}."
        run_in_bash(command)
        return
    words = [part for word in arguments for part in word.split("=")]
    outputs = [word for flag, word in pairwise(words) if flag == "--output"]
    for name in words:
        if name not in outputs:
            provide(name)
    if _needs_a_shell(command):
        run_in_bash(command)
    else:
        is_a_pipeline = words[0] in ("convert", "embed", "report") and "--direct_num_workers" not in words
        assert _status_of([*arguments, *(ONE_PROCESS if is_a_pipeline else [])]) == 0, command
    for output in [] if "--plan_only" in words else outputs:
        assert Path(output).exists(), command
        if words[0] in ("convert", "embed"):
            _assert_holds_records(output)


def run_python(program):
    _refuse_if_it_reaches_out(program)
    nodes = list(ast.walk(ast.parse(program)))
    outputs = [name for node in nodes for name in _outputs_of(node)]
    for name in _texts(nodes):
        if name not in outputs:
            provide(name)
    Path("example.py").write_text(program, encoding="utf-8")
    defined = runpy.run_path("example.py", run_name="__main__")
    for output in outputs:
        _assert_holds_records(output)
    for function in filter(inspect.isfunction, defined.values()):
        if list(inspect.signature(function).parameters) == ["samples"]:
            with TestPipeline(runner=LocalRunner(1)) as pipeline:
                assert_that(function(pipeline | beam.Create([Sample("a", data=IMAGES[0])])), is_not_empty())


def _refuse_if_it_reaches_out(command):
    assert not _REACHES_OUT.search(command), f"`{command}` would reach beyond this test. {_HOW_TO_LIST}."


def _needs_a_shell(command):
    unquoted = re.sub(r"""'[^']*'|"[^"$]*"| #.*""", "", command)
    return bool(re.search(r"[|&;<>()$*?]", unquoted))


def run_in_bash(command):
    python = shlex.quote(sys.executable)
    programs = f'python() {{ {python} "$@"; }}; beam-pipelines() {{ python -m beam_pipelines "$@"; }}'
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    script = f"{programs}\n{command}"
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], env=environment, check=True, timeout=300)


def _status_of(arguments):
    try:
        return cli.run(arguments)
    except SystemExit as exit:  # After --help.
        return exit.code


def _texts(nodes):
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _outputs_of(node):
    if not (isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("convert_dataset", "open_job"))):
        return []
    return _texts([*node.args[1:2], *(keyword.value for keyword in node.keywords if keyword.arg == "output")])


def _assert_holds_records(folder):
    """`verify` holds the manifest's counts to the records in the shards."""
    manifest = json.loads(Path(folder, "manifest.json").read_bytes())
    assert manifest["written"] > 0
    assert manifest["rejected"] == 0
    assert cli.run(["verify", folder]) == 0
