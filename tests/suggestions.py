"""Follows every suggestion that a test provokes: each choice of a refusal, and each flag under "Not used"."""

import contextlib
import os
import shutil
import tempfile

from beam_pipelines import UsageError
from beam_pipelines.format.privacy import unmarked
from beam_pipelines.job.job import make_job
from beam_pipelines.options.command_line import with_arguments
from beam_pipelines.pipeline.api import run_job
from beam_pipelines.questions import split_question, split_remedies


@contextlib.contextmanager
def following_choices(options, steps=()):
    """`options` is called only if there is a question."""
    try:
        yield
    except UsageError as error:
        problem, choices = split_question(str(error))
        assert "does not help" not in problem, f"No choice works: {problem}"
        for choice in choices:
            assert _converted(options(), choice.flags, steps).written
        raise


def follow_remedies(manifest, options, steps=()):
    for unused in manifest.unused:
        for remedy in split_remedies(unmarked(unused.remedy)):
            assert _converted(options(), remedy.flags, steps).written >= 0.95 * manifest.written


def _converted(options, flags, steps):
    """The test's own output is left as it is."""
    with tempfile.TemporaryDirectory() as folder:
        output = os.path.join(folder, "out")
        if options.run.update and os.path.isdir(options.run.output):
            shutil.copytree(options.run.output, output)
        options = with_arguments(options, flags).with_flags(output=output, plan_only=False)
        try:
            return run_job(make_job(options, steps), steps, ["--direct_num_workers=1"], progress=False)[0]
        except Exception as error:
            raise AssertionError(f"The suggestion {' '.join(flags)} does not work: {error}") from error
