"""Every command in the README and the docs is run, or is listed in not_run.py and checked without running."""

import importlib.util
import re

import pytest

from beam_pipelines import cli
from beam_pipelines.errors import UsageError
from beam_pipelines.options import Options
from beam_pipelines.options.command_line import Parser
from tests.manual import running
from tests.manual.not_run import NOT_RUN, is_listed
from tests.manual.pages import PAGES, ROOT, TUTORIAL, examples_in, product_arguments, read

EXAMPLES = [example for page in PAGES for example in examples_in(read(page), page.name)]
LISTED = [command for example in EXAMPLES for command in example.commands if is_listed(command)]
NEEDS_A_FRAMEWORK = re.compile(r"torch|timm|onnx|tensorflow_datasets|tfds|(from|import) tfrecord|\.pt2?\b")


def runnable_examples():
    for place, is_python, commands in EXAMPLES:
        if place.startswith(TUTORIAL.name):
            continue  # Its steps build on each other, so test_tutorial.py runs them.
        if commands := [command for command in commands if not is_listed(command)]:
            marks = [pytest.mark.frameworks] if any(map(NEEDS_A_FRAMEWORK.search, commands)) else []
            run = running.run_python if is_python else running.run_shell
            yield pytest.param(run, commands, id=place, marks=marks)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("run", "commands"), list(runnable_examples()))
def test_the_example_runs(run, commands):
    """If an input is not found, give it a builder in inputs.py."""
    for command in commands:
        run(command)


class Parsed(Exception):
    """Carries the flags out of a command before it does anything."""


def check_flags(arguments, monkeypatch):
    parse = Parser._parse

    def parse_and_stop(parser, *given, **details):
        raise Parsed(parser.flags(parse(parser, *given, **details)[0]))

    monkeypatch.setattr(Parser, "_parse", parse_and_stop)
    with pytest.raises(Parsed) as stop:
        cli._dispatch(arguments)
    if arguments[0] == "convert":
        Options.from_flags(**stop.value.args[0])


@pytest.mark.parametrize("command", sorted(set(filter(product_arguments, LISTED))))
def test_a_command_that_is_not_run_has_flags_that_we_take(command, monkeypatch):
    check_flags(product_arguments(command), monkeypatch)


def test_the_targets_and_modules_of_commands_that_are_not_run_exist():
    commands = "\n".join(LISTED)
    targets = set(re.findall(r"^make ([\w-]+)", commands, re.MULTILINE))
    assert targets <= set(re.findall(r"^([\w-]+):", read(ROOT / "Makefile"), re.MULTILINE))
    modules = re.findall(r"python -m ([\w.]+)", commands)
    assert [module for module in modules if not importlib.util.find_spec(module)] == []


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_each_exception_is_in_use_and_names_tests_that_exist(pattern):
    assert any(re.search(pattern, command) for command in LISTED)
    assert all((ROOT / path).exists() for path in re.findall(r"tests/\S+", NOT_RUN[pattern]))


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("echo new", "not_run.py"),
        ("beam-pipelines info memory://elsewhere", "would reach beyond"),
        ("beam-pipelines convert --input photos --output out --runner=NoSuchRunner", "would reach beyond"),
        ("beam-pipelines convert --input photos --output out --sise 8", "--sise"),
        ("beam-pipelines convert --input unheard_of --output out", "unheard_of"),
    ],
)
def test_a_new_command_that_is_neither_runnable_nor_listed_fails(command, complaint):
    assert not is_listed(command)
    with pytest.raises(AssertionError, match=complaint):
        running.run_shell(command)


@pytest.mark.parametrize("mistake", ["--sise=8", "--size=large"])
def test_a_wrong_flag_is_found_without_running(mistake, monkeypatch):
    with pytest.raises(UsageError, match=mistake[:6]):
        check_flags(["convert", "--input=photos", "--output=out", mistake], monkeypatch)
