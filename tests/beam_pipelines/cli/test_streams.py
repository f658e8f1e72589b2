"""Closed streams stop no job, and no name can drive the terminal."""

import json
import os
import subprocess
import sys

import pytest

from beam_pipelines import cli
from tests.inputs import class_folders

NAME = "\x1b[31mred\x1b]0;title\x07\rover\x9b\u202e"
SHOWN = r"\u001b[31mred\u001b]0;title\u0007\u000dover\u009b\u202e"


def test_a_name_stays_text_in_a_summary_an_error_and_json(tmp_path, capsys):
    class_folders(tmp_path / "in", {NAME: 2, "plain": 2})
    output = str(tmp_path / NAME)
    assert cli.run(["convert", f"--input={tmp_path}/in", f"--output={output}", "--direct_num_workers=1"]) == 0
    assert cli.run(["info", output]) == 0
    assert cli.run(["info", f"{output}-absent"]) == 2
    said = "".join(capsys.readouterr())
    assert said.replace("\n", "").isprintable() and f"{SHOWN}-absent" in said
    assert cli.run(["info", output, "--json"]) == 0
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable() and NAME in json.loads(printed)["classes"]


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>&1"])
def test_a_conversion_finishes_with_streams_closed_or_unread(redirection, tmp_path):
    class_folders(tmp_path / "in", {"a": 2, "b": 2})
    flags = [f"--input={tmp_path}/in", f"--output={tmp_path}/out", "--direct_num_workers=2"]
    command = [sys.executable, "-m", "beam_pipelines", "convert", *flags]
    reader, unread = os.pipe()
    os.close(reader)
    done = subprocess.run(["sh", "-c", f'exec "$@" {redirection}', "sh", *command], stdout=unread)
    os.close(unread)
    assert done.returncode == 0 and cli.run(["verify", str(tmp_path / "out")]) == 0


def test_a_result_that_nobody_reads_fails_quietly():
    reader, unread = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "beam_pipelines", "--help"]
    done = subprocess.run(command, stdout=unread, stderr=subprocess.PIPE)
    os.close(unread)
    assert (done.returncode, done.stderr) == (1, b"")
