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
from beam_pipelines.runners.quiet import import_beam
from beam_pipelines.wording import suggestion
from transforms.errors import StepError


def step_files(options: Options) -> list[str]:
    return list(dict.fromkeys(step.rpartition(":")[0] for step in options.run.step))


def load_steps(options: Options) -> list[Any]:
    """Each is pickled whole, with what it uses of its file and its neighbours, so workers need no copy."""
    defined = {path: _run(path) for path in step_files(options)}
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
    import_beam()
    from apache_beam.internal.cloudpickle.cloudpickle import register_pickle_by_value

    local = path if storage.is_local(path) else storage.local_copy(path)
    folder, before = os.path.dirname(local), set(sys.modules)
    if folder not in sys.path:
        sys.path.append(folder)  # Last, so that the user's `transforms.py` does not hide ours.
    try:
        # No module has this name afterwards, which makes pickle take the code instead of referring to it.
        defined = runpy.run_path(local, run_name="<step>")
    except (Exception, SystemExit) as error:
        raise UsageError(str(StepError.of(error, path, "as it was loaded"))) from None
    for name in _neighbours(folder, sorted(set(sys.modules) - before)):
        register_pickle_by_value(sys.modules[name])
    return defined


def _neighbours(folder: str, modules: Sequence[str]) -> Iterator[str]:
    for name in modules:
        top, file = Path(folder, name.partition(".")[0]), getattr(sys.modules[name], "__file__", None)
        if file and (Path(file) == top.with_suffix(".py") or Path(file).is_relative_to(top)):
            yield name
