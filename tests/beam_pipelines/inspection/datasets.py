"""Datasets made without Beam, and commands run in this process."""

from beam_pipelines import cli
from beam_pipelines.stages.commit import commit
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.write import write_outcomes
from tests.beam_pipelines.stages.by_hand import job_for, planned_samples, staged_receipts
from transforms.steps import image_steps, run_steps


def make_dataset(input, output, change=lambda sample: sample, **flags):
    """`change` sees each sample just before it is written."""
    job = job_for(input, output, **flags)
    job.work.claim()
    steps = image_steps(job.recipe, job.decoding, job.encoding, views=job.options.views.views)
    writer = RunWriter(job.work)
    for sample in planned_samples(job):
        for result in run_steps(steps, sample):
            write_outcomes([change(result)], writer, job)
    writer.flush()
    commit(staged_receipts(job), job)
    return output


def command(*arguments):
    return cli.run(list(map(str, arguments)))


def damage(dataset, image):
    """Flips a byte of the stored image."""
    for shard in dataset.glob("*.tfrecord"):
        data = bytearray(shard.read_bytes())
        if (at := data.find(image)) >= 0:
            data[at + len(image) // 2] ^= 1
            shard.write_bytes(data)
