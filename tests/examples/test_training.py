"""The training examples, chained as docs/training.md chains them. Chance is one in three."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from examples.draw_shapes import draw_shapes
from tests.outputs import convert


def accuracy_of(example, *arguments):
    # More threads gain nothing on models this small, and lose much on a busy machine.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TF_NUM_INTRAOP_THREADS": "1"}
    command = [sys.executable, "-m", f"examples.{example}", *arguments]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    return float(output.rpartition("Validation accuracy:")[2])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    draw_shapes(folder / "shapes")
    return folder


@pytest.fixture(scope="module")
def teachers_accuracy(folder):
    convert(folder / "shapes", folder / "plain", size=32)
    return accuracy_of("train_keras", folder / "plain", folder / "teacher.keras")


def test_keras_learns_the_shapes(teachers_accuracy):
    assert teachers_accuracy >= 0.75


@pytest.mark.frameworks
@pytest.mark.usefixtures("teachers_accuracy")
def test_torch_learns_them_from_the_stored_logits_alone(folder):
    convert(folder / "shapes", folder / "taught", size=32, teacher=folder / "teacher.keras")
    assert accuracy_of("train_torch", folder / "taught") >= 0.75
