"""Opening what the user gave as input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from beam_pipelines.errors import UsageError
from beam_pipelines.options import Options
from beam_pipelines.options.labels import LabelOptions
from beam_pipelines.sources.base import Source
from beam_pipelines.sources.detect import exclude_keys, open_source
from beam_pipelines.storage import real_path
from beam_pipelines.tables.table import open_tables, own_label_file, read_class_names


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
    output = options.run.output
    ours = [path for path in (output, options.run.work_dir) if path]
    inputs: list[Input] = []
    seen = set()
    for number, given in enumerate(options.run.input):
        if not isinstance(given.source, str | Source):
            raise UsageError(
                f"The input is a {type(given.source).__name__}: expected a path or a Source, such as "
                "from_arrays or from_paths gives."
            )
        if isinstance(given.source, Source):
            source = exclude_keys(given.source, options.source)
            inputs.append(Input(f"input{number}", given.split, source, from_python=True))
            continue
        path = given.source
        if real_path(path) in map(real_path, ours):
            raise UsageError(f"{path} is an input, and is never written to. Choose another --output.")
        if real_path(path) in seen:
            raise UsageError(f"--input {path} is given twice.")
        seen.add(real_path(path))
        source = open_source(path, options.source, skip=[output] if output else ())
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
