"""The stages called one by one, so that a test can repeat, reorder or break them."""

import contextlib
import dataclasses

from beam_pipelines.format.manifest import read_manifest
from beam_pipelines.job.inputs import Input
from beam_pipelines.job.job import make_job
from beam_pipelines.options import Options
from beam_pipelines.stages.assemble import assemble
from beam_pipelines.stages.commit import commit
from beam_pipelines.stages.merge import merge_runs, plan_merges
from beam_pipelines.stages.planning import plan_tasks
from beam_pipelines.stages.reuse import samples_to_convert
from beam_pipelines.stages.scan import list_parts, scan_part
from beam_pipelines.stages.tally import tally
from beam_pipelines.stages.trial import trying_choices
from beam_pipelines.stages.write import write_outcomes, writer_for
from tests.suggestions import following_choices
from transforms.steps import image_steps


@contextlib.contextmanager
def asking(options):
    """A question is put as the command puts it, and each of its choices must work."""
    with following_choices(lambda: options), trying_choices(options, ()):
        yield


def job_for(input, output, sources=(), steps=None, **flags):
    """With `sources`, those are read in place of the folder `input`. `steps` are as for `make_job`."""
    options = Options.from_flags(input=input, output=output, **flags)
    with asking(options):
        job = make_job(options, steps)
    inputs = tuple(
        Input(f"/in/{number}", None, source, from_python=True) for number, source in enumerate(sources)
    )
    return dataclasses.replace(job, inputs=inputs or job.inputs)


def planned_samples(job):
    with contextlib.nullcontext() if any(found.from_python for found in job.inputs) else asking(job.options):
        tasks = list(plan_tasks([scan_part(part, job) for part in list_parts(job)], job))
    return [sample for task in tasks for sample in samples_to_convert(task, job)]


def write_runs(job, samples, run_size=1000):
    writer, steps = writer_for(job), image_steps(job.recipe, job.decoding, job.encoding)
    for number, sample in enumerate(samples, start=1):
        for _, step in steps:
            sample = step(sample)
        write_outcomes([sample], writer, job)
        if number % run_size == 0:
            writer.flush()
    writer.flush()


def staged_receipts(job):
    for merge in list(plan_merges(job.work)):
        merge_runs(merge, job.work)
    return [receipt for assembly in list(tally(job)) for receipt in assemble(assembly, job)]


def run_stages(job):
    write_runs(job, planned_samples(job))
    commit(staged_receipts(job), job)


def convert_by_hand(input, output, **flags):
    """A whole job in a new folder, without the time that Beam takes to start. Returns the manifest."""
    (job := job_for(input, output, **flags)).work.claim()
    run_stages(job)
    return read_manifest(str(output))
