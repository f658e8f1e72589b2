import pickle
import shutil
import subprocess
import sys

import pytest

from beam_pipelines import JobError, UsageError, open_dataset
from tests.inputs import class_folders, write_files
from tests.outputs import convert, run_command

STEPS = b"""
import dataclasses
import apache_beam as beam
import words_beside

@dataclasses.dataclass
class Limit:
    last: str = "002.jpg"

def early(sample):
    return sample if sample.key[4:] <= Limit().last else None

def caption(sample):
    return sample.replace(text=words_beside.shout(sample.key[:3])).with_columns(side=sample.pixels.shape[0])

class Counting(beam.DoFn):
    def setup(self):
        self.step = 7

    def process(self, sample):
        yield sample.with_columns(side=sample.columns["side"] + self.step)

WORDS = (word for word in "ab")

def stateful(sample):
    return sample.replace(text=next(WORDS))

def broken(sample):
    return 1 / 0
"""


@pytest.fixture
def steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    class_folders(tmp_path / "photos", {"cat": 5, "dog": 5})
    files = {
        "steps.py": STEPS,
        "words_beside.py": b"def shout(text): return text.upper()",
        "transforms.py": b"",
    }
    return write_files(tmp_path / "code", files) / "steps.py"


def test_steps_filter_and_change_samples_in_their_order(steps):
    flags = [f"--step=code/steps.py:{name}" for name in ("early", "caption", "Counting")]
    done = run_command(
        "convert", "--input=photos", "--output=out", "--size=8", *flags, "--direct_num_workers=2"
    )
    assert done.returncode == 0, done.stderr
    dataset = open_dataset("out")
    assert dataset.manifest.filtered_by == {"early": 4}
    assert sorted((r.text, r.columns["side"]) for r in dataset) == [("CAT", 15)] * 3 + [("DOG", 15)] * 3


def test_a_worker_needs_neither_the_file_nor_its_neighbours(steps):
    send = f"""if True:
        import sys
        from apache_beam.internal import pickler
        from beam_pipelines.job.steps import load_steps
        from beam_pipelines.options import Options
        sys.stdout.buffer.write(pickler.dumps(load_steps(Options.from_flags(step="{steps}:caption"))))"""
    sent = subprocess.run([sys.executable, "-c", send], capture_output=True, check=True).stdout
    shutil.rmtree(steps.parent)
    receive = """if True:
        import pickle, sys, numpy
        from apache_beam.internal import pickler
        from transforms import Sample
        [step] = pickler.loads(sys.stdin.buffer.read())
        sample = Sample.from_pixels("fox", numpy.zeros((2, 2), "u1"))
        sys.stdout.buffer.write(pickle.dumps(step(sample).text))"""
    done = subprocess.run([sys.executable, "-c", receive], input=sent, capture_output=True, check=True)
    assert pickle.loads(done.stdout) == "FOX"


@pytest.mark.parametrize("file", ["steps.py", "words_beside.py"])
def test_a_change_anywhere_in_the_file_or_a_neighbour_makes_another_job(steps, file):
    assert convert("photos", "out", step=f"{steps}:early").written == 6
    assert convert("photos", "out", step=f"{steps}:early").written == 6
    path = steps.with_name(file)
    path.write_bytes(path.read_bytes().replace(b"002", b"001").replace(b"upper", b"lower"))
    with pytest.raises(UsageError, match="steps has changed"):
        convert("photos", "out", step=f"{steps}:early")


@pytest.mark.parametrize(
    ("step", "kind", "complaint"),
    [
        ("code/steps.py", UsageError, "expected FILE.py:FUNCTION"),
        ("code/other.py:early", UsageError, "no such file"),
        ("code/steps.py:erly", UsageError, "Did you mean early"),
        ("code/bad.py:early", UsageError, r"(?s)failed as it was loaded.*bad.py.*SyntaxError"),
        ("code/steps.py:stateful", UsageError, "stateful cannot be sent to the workers"),
        ("code/steps.py:broken", JobError, r"(?s)broken failed on the sample.*return 1 / 0"),
    ],
)
def test_a_mistake_is_named(steps, step, kind, complaint):
    steps.with_name("bad.py").write_text("def early(:")
    with pytest.raises(kind, match=complaint):
        convert("photos", "out", step=step)
