"""Opening what the user gave as input."""

from __future__ import annotations

import os
from dataclasses import dataclass

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options import Options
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
        inputs.append(Input(path, given.split, open_source(path, options.source, skip=ours)))
    return tuple(inputs)


def _real(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else path
