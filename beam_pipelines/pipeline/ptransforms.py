"""The stages as Beam transforms. Image bytes never cross a shuffle: elements there name files and ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.runners.common import DoFnSignature
from apache_beam.transforms.window import GlobalWindows

from beam_pipelines.errors import UsageError
from beam_pipelines.job.job import Job
from beam_pipelines.pipeline.sent_job import SentJob
from beam_pipelines.runners.spreading import spread
from beam_pipelines.sources.arrivals import Arrivals
from beam_pipelines.stages.assemble import assemble
from beam_pipelines.stages.commit import commit
from beam_pipelines.stages.convert import convert_task
from beam_pipelines.stages.copies import hash_suspects, mark_suspects, seeks_copies
from beam_pipelines.stages.fetch import fetch, fetched_scans, fetches_first, plan_fetches
from beam_pipelines.stages.merge import Merge, merge_runs, plan_merges
from beam_pipelines.stages.pieces import Bundle, PieceWriter, note_bundles, run_order
from beam_pipelines.stages.planning import plan_tasks
from beam_pipelines.stages.reuse import foresee, samples_to_convert
from beam_pipelines.stages.runs import RunWriter
from beam_pipelines.stages.scan import list_parts, scan_part
from beam_pipelines.stages.tally import tally
from beam_pipelines.stages.trial import try_remedies
from beam_pipelines.stages.write import KINDS, write_outcomes, writer_for
from beam_pipelines.work.crashes import IN_TEACHER, crash_mark
from beam_pipelines.work.progress import count_progress
from transforms.dofns import Apply
from transforms.sample import Sample
from transforms.teachers.dofn import Embed

Stage = Callable[[Any, Job], Iterable[Any] | None]
_REMEDIES = "remedies"


class _OfJob(beam.PTransform):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job


class PlanSamples(_OfJob):
    """Scans the job's inputs and plans. Gives the tasks still to be done.

    It starts at once, or when it is given the one element that says that the input is there.
    """

    def expand(self, begin: Any) -> beam.PCollection:
        sent = SentJob(self._job)
        if not isinstance(begin, beam.PCollection):
            if isinstance(self._job.inputs[0].source, Arrivals):
                raise UsageError("This job has no input to read. Give your own samples to WriteShards.")
            begin |= beam.Impulse()
        scans = (
            begin
            | "List" >> beam.ParDo(_Each(sent, lambda _, job: list_parts(job)))
            | "Spread" >> spread()
            | "Scan" >> beam.ParDo(_Each(sent, lambda part, job: [scan_part(part, job)]))
        )
        if fetches_first(self._job):
            scans = (
                scans
                | "Choose addresses" >> Once(sent, plan_fetches)
                | "Spread addresses" >> spread()
                | "Fetch addresses" >> beam.ParDo(_Each(sent, fetch))
                | "Collect answers" >> Once(sent, lambda _, job: fetched_scans(job))
            )
        if seeks_copies(self._job):
            scans = (
                scans
                | "Compare sizes" >> Once(sent, mark_suspects)
                | "Spread suspects" >> spread()
                | "Hash" >> beam.ParDo(_Each(sent, lambda scan, job: [hash_suspects(scan, job)]))
            )
        return (
            scans
            | "Plan" >> Once(sent, lambda scans, job: [_REMEDIES, *plan_tasks(scans, job)])
            | "Spread tasks" >> spread()
            | "Try remedies" >> beam.ParDo(_Each(sent, _try_remedies))
        )


def _try_remedies(task: Any, job: Job) -> Iterable[Any]:
    """That is work like any task, so that the other workers need not wait for it."""
    if task == _REMEDIES:
        try_remedies(job)
    else:
        yield task


class ForeseeSamples(_OfJob):
    """Plans, and for an update finds which samples have changed."""

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        tasks = begin | PlanSamples(self._job)
        if not self._job.options.run.update:
            return tasks
        return tasks | beam.ParDo(_Each(SentJob(self._job), foresee))


class ReadSamples(_OfJob):
    """The job's samples that no earlier attempt has converted, each with its label and final position.

    What is made of each on the way to `WriteShards` is written in its split. If nothing is, it is filtered.
    """

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return (
            begin
            | PlanSamples(self._job)
            | "Fetch" >> beam.ParDo(_Each(SentJob(self._job), samples_to_convert)).with_output_types(Sample)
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


class EmbedSamples(_OfJob):
    """Runs the job's teacher on encoded samples."""

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.ParDo(_MarkedEmbed(SentJob(self._job)))


class WriteOutcomes(_OfJob):
    """Writes the encoded samples of `ReadSamples` as the job's dataset, manifest last."""

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        sent = SentJob(self._job)
        return (
            samples
            | "Write runs" >> beam.ParDo(self._writer(sent, samples))
            | "Group runs" >> Once(sent, _group_runs)
            | "Spread merges" >> spread()
            | "Merge" >> beam.ParDo(_Each(sent, _merge))
            | "Tally" >> Once(sent, lambda _, job: tally(job))
            | "Spread shards" >> spread()
            | "Assemble" >> beam.ParDo(_Each(sent, assemble))
            | "Commit" >> Once(sent, commit)
        )

    def _writer(self, sent: SentJob, samples: beam.PCollection) -> beam.DoFn:
        return _WritePieces(sent, _arrive_in_order(samples)) if self._job.may_multiply else _WriteRuns(sent)


class WriteTasks(WriteOutcomes):
    """Takes the tasks of `PlanSamples` in place of samples, for a job that `converts_whole_tasks`."""

    def _writer(self, sent: SentJob, samples: beam.PCollection) -> beam.DoFn:
        return _ConvertTasks(sent)


def _group_runs(bundles: list[Bundle], job: Job) -> Iterable[Merge]:
    note_bundles(bundles, job)
    return () if job.reads_by_position else plan_merges(job.work)


def _merge(merge: Merge, job: Job) -> None:
    merge_runs(merge, job.work, lambda positions, pieces: run_order(positions, pieces, job))


def _arrive_in_order(samples: beam.PCollection) -> bool:
    """Whether only DoFns that hold nothing back lead here from ReadSamples, so that runners fuse them all."""
    while (step := samples.producer) and isinstance(step.transform, beam.ParDo) and not step.side_inputs:
        dofn = step.transform.fn
        if isinstance(dofn, _Each):
            return True
        holds_back = type(dofn).finish_bundle is not beam.DoFn.finish_bundle
        signature = DoFnSignature(dofn)
        is_fused = not (signature.is_stateful_dofn() or signature.is_splittable_dofn())
        if (holds_back and not isinstance(dofn, Apply | Embed)) or not is_fused:
            break
        samples = step.inputs[0]
    return False


class _Each(beam.DoFn):
    """Calls a stage with the job and each element, or with what was `gathered` in its place."""

    def __init__(self, sent: SentJob, stage: Stage) -> None:
        super().__init__()
        self._sent, self._stage = sent, stage

    def setup(self) -> None:
        self._job = self._sent.receive()

    def process(self, element: Any, gathered: list[Any] | None = None) -> Iterable[Any]:
        results = self._stage(element if gathered is None else gathered, self._job) if self._job else None
        return results or ()


class Once(beam.PTransform):
    """Calls a stage with all elements, once they are all there, even if there are none."""

    def __init__(self, sent: SentJob, stage: Stage) -> None:
        super().__init__()
        self._call = _Each(sent, stage)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        call = beam.ParDo(self._call, beam.pvalue.AsList(elements))
        return elements.pipeline | beam.Impulse() | "Call" >> call


class _MarkedEmbed(Embed):
    """Marks its batch, or a crash in it would be blamed on the sample that was read last."""

    def __init__(self, sent: SentJob) -> None:
        beam.DoFn.__init__(self)  # The teacher comes with the job.
        self._sent, self._work = sent, sent.work

    def setup(self) -> None:
        if job := self._sent.receive():
            decoding = job.decoding
            super().__init__(job.teacher, background=decoding.background, max_pixels=decoding.max_pixels)
            super().setup()

    def _embed(self, samples: list[Sample]) -> list[Sample]:
        with crash_mark(self._work, batch=[sample.key for sample in samples]) as mark:

            def announce(sample: Sample | None) -> None:
                mark(sample.positions[0] if sample is not None and sample.positions else IN_TEACHER)

            return self._loaded.embed(samples, self._decoding, announce)


class _WriteRuns(beam.DoFn):
    """Gives no elements. A bundle ends only once its outcomes are in published runs."""

    _REPORT_EVERY = 32

    def __init__(self, sent: SentJob) -> None:
        super().__init__()
        self._sent = sent

    def setup(self) -> None:
        self._job = self._sent.receive()

    def start_bundle(self) -> None:
        self._writer = writer_for(self._job) if self._job else RunWriter(self._sent.work)
        self._counts = dict.fromkeys(KINDS, 0)

    def process(self, sample: Sample) -> Iterable[None]:
        if self._job:
            self._count(write_outcomes([sample], self._writer, self._job))
        return ()

    def finish_bundle(self) -> None:
        self._writer.flush()
        self._report()

    def _count(self, counts: dict[str, int]) -> None:
        for kind, count in counts.items():
            self._counts[kind] += count
        if sum(self._counts.values()) >= self._REPORT_EVERY:
            self._report()

    def _progress(self) -> int:
        return sum(self._counts.values())

    def _report(self) -> None:
        if any(self._counts.values()):
            count_progress(self._sent.work, "Converting", self._progress())
        for kind, count in self._counts.items():
            if count:
                Metrics.counter("beam_pipelines", kind).inc(count)
                self._counts[kind] = 0


class _WritePieces(_WriteRuns):
    """For a job whose samples may multiply. It gives a Bundle as each bundle ends."""

    _writer: PieceWriter

    def __init__(self, sent: SentJob, in_order: bool) -> None:
        super().__init__(sent)
        self._in_order = in_order

    def start_bundle(self) -> None:
        super().start_bundle()
        self._positions = 0
        if self._job:
            self._writer = PieceWriter(self._job, in_order=self._in_order)

    def process(self, sample: Sample) -> Iterable[None]:
        if not isinstance(sample, Sample) or not sample.positions or sample.split is not None:
            raise UsageError(
                "This job has an input, so WriteShards takes the Samples of ReadSamples. Change them with "
                "`replace`, and leave their `split`. For samples of your own, give open_job the input None."
            )
        if self._job:
            counts, positions = self._writer.write(sample)
            self._positions += positions
            self._count(counts)
        return ()

    def finish_bundle(self) -> Iterable[Any]:  # type: ignore[override]
        if self._job:
            yield GlobalWindows.windowed_value(self._writer.finish())
            self._report()

    def _progress(self) -> int:
        done, self._positions = self._positions, 0
        return done


class _ConvertTasks(_WriteRuns):
    def process(self, task: Any) -> Iterable[None]:
        if job := self._job:
            for counts in convert_task(task, self._writer, job):
                self._count(counts)
            self._report()
        return ()
