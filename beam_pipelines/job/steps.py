"""The user's own functions that --step names."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options import Options
from beam_pipelines.wording import suggestion
from transforms.errors import StepError

_neighbours: dict[str, dict[str, str]] = {}
"""For each file that was loaded, the modules beside it that it imported, with their files."""


def step_files(options: Options) -> list[str]:
    """All the code that travels with the job, once the steps are loaded."""
    return [*_named_files(options), *step_neighbours(options).values()]


def step_neighbours(options: Options) -> dict[str, str]:
    return {name: file for path in _named_files(options) for name, file in _neighbours.get(path, {}).items()}


def _named_files(options: Options) -> list[str]:
    return list(dict.fromkeys(step.rpartition(":")[0] for step in options.run.step))


def load_steps(options: Options) -> list[Any]:
    """Each is pickled whole, with what it uses of its file and its neighbours, so workers need no copy."""
    defined = {path: _run(path) for path in _named_files(options)}
    return [
        _step(path, name, defined[path]) for path, _, name in (s.rpartition(":") for s in options.run.step)
    ]


def _step(path: str, name: str, defined: dict[str, Any]) -> Any:
    step = defined.get(name)
    if not callable(step) and not hasattr(step, "process"):
        hint = suggestion(name, (each for each, value in defined.items() if callable(value)))
        raise UsageError(f"--step {path}:{name}: the file defines no such function.{hint}")
    try:
        return step() if isinstance(step, type) else step
    except Exception as error:
        raise UsageError(str(StepError.of(error, name, "as it was made"))) from None


def _run(path: str) -> dict[str, Any]:
    if not storage.exists(path):
        raise UsageError(f"--step {path}: there is no such file.")
    local = path if storage.is_local(path) else storage.local_copy(path)
    folder, before = os.path.dirname(local), set(sys.modules)
    if folder not in sys.path:
        sys.path.append(folder)  # Last, so that the user's `transforms.py` does not hide ours.
    # Pickle takes the code of a module that it cannot find by name, where it would only refer to another.
    try:
        return runpy.run_path(local, run_name="<step>")
    except (Exception, SystemExit) as error:
        raise UsageError(str(StepError.of(error, path, "as it was loaded"))) from None
    finally:
        names = list(_beside(folder, sorted(set(sys.modules) - before)))
        _neighbours[path] = {name: str(sys.modules.pop(name).__file__) for name in names}


def _beside(folder: str, modules: Sequence[str]) -> Iterator[str]:
    for name in modules:
        top, file = (
            Path(folder, name.partition(".")[0]),
            Path(getattr(sys.modules[name], "__file__", None) or ""),
        )
        if file == top.with_suffix(".py") or (file.suffix == ".py" and file.is_relative_to(top)):
            yield name
