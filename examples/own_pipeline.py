"""A Beam pipeline of your own between our two ends: python -m examples.own_pipeline INPUT OUTPUT

It leaves out pictures that are nearly one flat colour, and stores the rest as thumbnails.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.metrics import Metrics

from beam_pipelines import LocalRunner, ReadSamples, WriteShards, open_job
from transforms import Apply, Crop, Decode, Encode, Resize, Sample


class DropFlat(beam.DoFn):
    """Passes on the samples in which some channel's standard deviation reaches `least`."""

    def __init__(self, least: float) -> None:
        super().__init__()
        self._least = least
        self._flat = Metrics.counter("own_pipeline", "flat")

    def process(self, sample: Sample) -> Iterator[Sample]:
        if sample.pixels.std(axis=(0, 1)).max() >= self._least:
            yield sample
        else:
            self._flat.inc()


class Thumbnails(beam.PTransform):
    """From samples as they are stored to encoded squares."""

    def __init__(self, side: int, least: float) -> None:
        super().__init__()
        self._side, self._least = side, least

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return (
            samples
            | "Decode" >> beam.ParDo(Decode())
            # Apply marks what the DoFn leaves out as filtered, so that the writer can account for it.
            | "Drop flat" >> beam.ParDo(Apply(DropFlat(self._least)))
            | "Crop" >> beam.ParDo(Crop())
            | "Resize" >> beam.ParDo(Resize(self._side))
            | "Encode" >> beam.ParDo(Encode())
        )


def make_thumbnails(input: str, output: str, side: int = 64, least: float = 4.0) -> None:
    # The job cannot see our DoFns, so its tag tells one setting of them from another.
    with (
        open_job(input, output, job_tag=f"thumbnails {side} {least}") as job,
        beam.Pipeline(runner=LocalRunner()) as pipeline,
    ):
        pipeline | ReadSamples(job) | Thumbnails(side, least) | WriteShards(job)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--side", type=int, default=64)
    make_thumbnails(**vars(parser.parse_args()))
