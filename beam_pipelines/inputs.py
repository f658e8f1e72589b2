"""Opening what the user gave as input."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.labels.table import open_tables, own_label_file, read_class_names
from beam_pipelines.options import Options
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.sources.base import Source
from beam_pipelines.sources.detect import open_source


@dataclass(frozen=True)
class Input:
    """One --input, opened."""

    path: str
    """For a source given from Python, its name among the inputs."""
    split: str | None
    source: Source
    from_python: bool = False
    label_file: str | None = None
    """The labels that the input carries beside its images, as a StyleGAN folder does."""


def open_inputs(options: Options) -> tuple[Input, ...]:
    ours = [path for path in (options.run.output, options.run.work_dir) if path]
    inputs: list[Input] = []
    seen = set()
    for number, given in enumerate(options.run.input):
        if not isinstance(given.source, str):
            inputs.append(Input(f"input{number}", given.split, given.source, from_python=True))
            continue
        path = given.source
        if _real(path) in map(_real, ours):
            raise UsageError(f"{path} is an input, and is never written to. Choose another --output.")
        if _real(path) in seen:
            raise UsageError(f"--input {path} is given twice.")
        seen.add(_real(path))
        source = open_source(path, options.source, skip=ours)
        inputs.append(Input(path, given.split, source, label_file=own_label_file(path)))
    _check_label_files(inputs, options.labels)
    return tuple(inputs)


def label_files(inputs: Sequence[Input], options: LabelOptions) -> list[str]:
    """Those given, or else the input's own, unless a flag says where the labels come from."""
    if options.label_file or options.label_regex or options.no_labels or options.label_depth:
        return list(options.label_file)
    own = [found.label_file for found in inputs if found.label_file]
    if own and len(inputs) > 1:
        raise UsageError(
            f"{own[0]} holds the labels of one of several inputs. Convert it by itself, or choose the "
            "labels of all with --label_file, --label_regex, --label_depth or --no_labels."
        )
    return own


def _check_label_files(inputs: Sequence[Input], options: LabelOptions) -> None:
    """Refuses an unusable file before the scan. The plan reads it again, so that it need not travel."""
    open_tables(label_files(inputs, options), options)
    if options.class_file:
        read_class_names(options.class_file, options.label_encoding)


def _real(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else path
