import re

import pytest

from benchmarks import teacher


@pytest.mark.frameworks
def test_the_gpu_benchmark_runs_on_a_cpu(capsys):
    small = "--model=resnet18.a1_in1k", "--count=4", "--batch_size=1", "--workers=1", "--seconds=0"
    teacher.main(["--gpu", "--device=cpu", *small])
    rows = re.findall(r"^\| (.+) \| ([\d,.]+) \| (\d+)% \|$", capsys.readouterr().out, re.MULTILINE)
    assert len(rows) == 3 and rows[1][0::2] == ("The model alone", "100")
