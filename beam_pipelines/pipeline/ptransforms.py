"""The stages as Beam transforms. Image bytes never cross a shuffle: elements there name files and ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from beam_pipelines.errors import UsageError
from beam_pipelines.job.job import Job
from beam_pipelines.stages.assemble import assemble, in_same_shards
from beam_pipelines.stages.commit import commit
from beam_pipelines.stages.merge import merge_runs, plan_merges
from beam_pipelines.stages.plan import plan_tasks
from beam_pipelines.stages.read import read_samples
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.scan import list_parts, scan_part
from beam_pipelines.stages.tally import tally
from beam_pipelines.stages.write import write_outcome
from beam_pipelines.work.crashes import IN_TEACHER, hand_marker
from beam_pipelines.work.folder import Work
from beam_pipelines.work.progress import count_progress
from transforms.decoding import Decoding
from transforms.sample import Sample
from transforms.teachers import Teacher
from transforms.teachers.dofn import Embed


class PlanSamples(beam.PTransform):
    """Scans the job's inputs and plans. Gives the tasks still to be done."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        job = self._job
        return (
            begin
            | beam.Impulse()
            | "List" >> beam.FlatMap(lambda _: list_parts(job))
            | "Spread" >> beam.Reshuffle()
            | "Scan" >> beam.Map(lambda part: scan_part(part, job))
            | "Plan" >> _Once(lambda scans: plan_tasks(scans, job))
        )


class ReadSamples(beam.PTransform):
    """The job's samples that no earlier attempt has converted, each with its label and final position.

    Every one of them must reach `WriteShards`. To drop one, go through `transforms.Apply`.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        job = self._job
        return (
            begin
            | PlanSamples(job)
            | "Spread" >> beam.Reshuffle()
            | "Fetch" >> beam.FlatMap(lambda task: read_samples(task, job))
        )


class TransformSamples(beam.PTransform):
    """Passes samples through DoFns, each under its label."""

    def __init__(self, dofns: Iterable[tuple[str, beam.DoFn]]) -> None:
        super().__init__()
        self._dofns = list(dofns)

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        for label, dofn in self._dofns:
            samples = samples | label >> beam.ParDo(dofn)
        return samples


class EmbedSamples(beam.PTransform):
    """Runs the teacher, if there is one, on encoded samples."""

    def __init__(self, teacher: Teacher | None, decoding: Decoding, work: Work) -> None:
        super().__init__()
        self._teacher = teacher
        self._decoding = decoding
        self._work = work

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        if self._teacher is None:
            return samples
        return samples | beam.ParDo(_MarkedEmbed(self._teacher, self._decoding, self._work))


class WriteShards(beam.PTransform):
    """Writes the encoded samples of `ReadSamples` as the job's dataset, manifest last."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        job = self._job
        return (
            samples
            | "Write runs" >> beam.ParDo(_WriteRuns(job))
            | "Group runs" >> _Once(lambda _: plan_merges(job))
            | "Spread merges" >> beam.Reshuffle()
            | "Merge" >> beam.Map(lambda merge: merge_runs(merge, job))
            | "Tally"
            >> _Once(lambda _: in_same_shards(tally(job), job.original) if job.original else tally(job))
            | "Spread shards" >> beam.Reshuffle()
            | "Assemble" >> beam.FlatMap(lambda assembly: assemble(assembly, job))
            | "Commit" >> _Once(lambda receipts: commit(receipts, job))
        )


class _Once(beam.PTransform):
    """Calls a function with all elements, once they are all there, even if there are none."""

    def __init__(self, function: Callable[[list[Any]], Iterable[Any] | None]) -> None:
        super().__init__()
        self._function = function

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        function = self._function
        call = beam.FlatMap(lambda _, gathered: function(gathered) or (), beam.pvalue.AsList(elements))
        return elements.pipeline | beam.Impulse() | "Call" >> call


class _MarkedEmbed(Embed):
    """Says what it has in hand, or a crash in a batch would be blamed on the sample that was read last."""

    def __init__(self, teacher: Teacher, decoding: Decoding, work: Work) -> None:
        super().__init__(teacher, background=decoding.background, max_pixels=decoding.max_pixels)
        self._work = work

    def _embed(self, samples: list[Sample]) -> list[Sample]:
        with hand_marker(self._work, batch=[sample.key for sample in samples]) as mark:

            def announce(sample: Sample | None) -> None:
                mark(sample.positions[0] if sample is not None and sample.positions else IN_TEACHER)

            return self._loaded.embed(samples, self._decoding, announce)


class _WriteRuns(beam.DoFn):
    """Gives no elements. A bundle ends only once its outcomes are in published runs."""

    _REPORT_EVERY = 32

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def start_bundle(self) -> None:
        self._writer = RunWriter(self._job.work)
        self._counts = {"records": 0, "rejected": 0, "filtered": 0}

    def process(self, sample: Sample) -> Iterable[None]:
        if not sample.positions:
            raise UsageError("WriteShards takes the samples of ReadSamples. Change them with `replace`.")
        kind, count = write_outcome(sample, self._writer, self._job)
        self._counts[kind] += count
        if self._counts[kind] >= self._REPORT_EVERY:
            self._report()
        return ()

    def finish_bundle(self) -> None:
        self._writer.flush()
        self._report()

    def _report(self) -> None:
        if total := sum(self._counts.values()):
            count_progress(self._job.work, "Converting", total)
        for kind, count in self._counts.items():
            if count:
                Metrics.counter("beam_pipelines", kind).inc(count)
                self._counts[kind] = 0
