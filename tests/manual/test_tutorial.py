import re

from beam_pipelines import cli, open_dataset
from tests.manual.not_run import is_listed
from tests.manual.pages import TUTORIAL, examples_in, product_arguments, read
from tests.manual.running import run_in_bash, run_python
from tests.outputs import ONE_PROCESS


def test_the_tutorial_runs_from_start_to_end_and_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = read(TUTORIAL)
    for _, is_python, commands in examples_in(text, TUTORIAL.name):
        for command in commands:
            if is_python:
                run_python(command)
            elif arguments := product_arguments(command):
                workers = ONE_PROCESS if arguments[0] in ("convert", "report") else []
                assert cli.run([*arguments, *workers]) == 0, command
            elif not is_listed(command):
                run_in_bash(command)

    printed = "".join(capsys.readouterr()).splitlines()
    shown = "".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL)).splitlines()
    assert shown
    assert [line for line in shown if line not in printed] == []
    assert [len(open_dataset("augmented", split=split)) for split in ("train", "val")] == [903, 60]
    assert "circle/copy.jpg" not in str([record.key for record in open_dataset("cleaned")])
    assert "val/circle/000.jpg" in open_dataset("cleaned", "val")
