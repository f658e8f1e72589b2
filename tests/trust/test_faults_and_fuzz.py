"""A few rounds of each, in a process of its own: one forks, and the other caps its memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("module", "arguments", "verdict"),
    [
        ("faults", "8", "every rerun gave the bytes of an undisturbed job"),
        ("faults", "8 1 --update --layout=parquet", "every rerun gave the bytes of an undisturbed job"),
        ("fuzz", "60", " 0 kinds of failure"),
    ],
)
def test_a_few_rounds(module, arguments, verdict):
    result = subprocess.run(
        [sys.executable, "-m", f"tests.trust.{module}", *arguments.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert verdict in result.stdout
    assert "Traceback" not in result.stderr
