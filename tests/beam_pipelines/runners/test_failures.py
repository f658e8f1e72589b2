"""A worker's exception reaches the caller in its own words, whatever the runner makes of it."""

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from beam_pipelines import JobError, LocalRunner, UsageError, convert_dataset
from beam_pipelines.pipeline.launch import worker_errors
from beam_pipelines.runners.failures import WorkerFailed
from tests.inputs import class_folders
from transforms import SetupError
from transforms.errors import StepError

AWKWARD = "First line.\n\n  beam_pipelines.errors.UsageError: quoted, not raised\nLast line."


class Special(UsageError):
    pass


def fail(runner, error):
    def process(_):
        raise error

    with beam.Pipeline(runner) as pipeline:
        pipeline | beam.Impulse() | beam.Map(process)


def fail_as_a_cluster(error):
    """With nothing but the text of the worker's traceback."""
    with pytest.raises(WorkerFailed) as failure:
        fail(LocalRunner(1), error)
    raise RuntimeError(f"Pipeline job-1 failed in state FAILED: java.lang.RuntimeException: {failure.value}")


RUNS = {
    "one process": lambda error: fail(LocalRunner(1), error),
    "two processes": lambda error: fail(LocalRunner(2), error),
    "Beam's runner": lambda error: fail(FnApiRunner(), error),
    "a cluster": fail_as_a_cluster,
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    ("raised", "told"), [(Special, UsageError), (SetupError, UsageError), (StepError, JobError)]
)
def test_our_errors_come_back_whole(raised, told, run):
    with pytest.raises(told) as failure, worker_errors():
        RUNS[run](raised(AWKWARD))
    assert str(failure.value) == AWKWARD


@pytest.mark.parametrize("run", ["one process", "a cluster"])
def test_a_bug_keeps_its_traceback(run):
    with pytest.raises(RuntimeError, match="(?s)Traceback.*KeyError") as failure, worker_errors():
        RUNS[run](KeyError("x"))
    assert not isinstance(failure.value, JobError)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exception_in_a_step_names_the_sample_and_shows_the_users_frames(workers, tmp_path):
    def look_up(key):
        raise FileNotFoundError(2, "No caption\n\nat all", key)

    def caption(sample):
        return look_up(sample.key) if sample.key == "b/001.jpg" else sample

    class_folders(tmp_path / "in", {"a": 2, "b": 2})
    flags = [f"--direct_num_workers={workers}"]
    with pytest.raises(JobError, match="^The step caption failed on the sample 'b/001.jpg'") as failure:
        convert_dataset(tmp_path / "in", tmp_path / "out", steps=[caption], beam_args=flags)
    text = str(failure.value)
    assert "in caption" in text and "in look_up" in text and "apache_beam" not in text
    assert text.endswith("No caption\n\nat all: 'b/001.jpg'")
