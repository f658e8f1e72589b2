"""Telling the user of flags that changed nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from beam_pipelines.job.inputs import Input
from beam_pipelines.options import Options
from beam_pipelines.options.source import SourceOptions

_FOR_ANY_INPUT = ("input_format", "exclude")


def unused_flag_notices(inputs: Sequence[Input], options: Options) -> Iterator[str]:
    heeded = {*_FOR_ANY_INPUT, *(flag for found in inputs for flag in found.source.heeded_flags)}
    defaults = vars(SourceOptions())
    for name, value in vars(options.source).items():
        if value != defaults[name] and name not in heeded:
            yield f"--{name} had no effect: no input is in a format that it applies to."
    if options.labels.label_depth and not any(found.source.labels_are_folders for found in inputs):
        yield "--label_depth had no effect: no input takes its labels from folders."
