"""Telling one job from another."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import re
from collections.abc import Sequence

from beam_pipelines import storage
from beam_pipelines.format.digests import describe_code, digest
from beam_pipelines.format.manifest import Identity, latest_manifest
from beam_pipelines.format.privacy import is_private
from beam_pipelines.job.inputs import Input
from beam_pipelines.job.steps import step_files
from beam_pipelines.job.teacher import FoundTeacher
from beam_pipelines.options import Options

# The packages that decide which bytes are written.
_PACKAGES = ("beam-pipelines", "numpy", "pillow", "simplejpeg", "cykooz.resizer")


def identify(
    options: Options, inputs: Sequence[Input], steps: Sequence[object], found: FoundTeacher | None = None
) -> Identity:
    """The identity of a job, as far as it is known before the scan."""
    defaults = {name: value for name, _, value in Options().flags()}
    flags = {
        f"--{name}": _file_digest(name, value, options) if flag.names_file else str(value)
        for name, flag, value in options.flags()
        if flag.shapes_output and value != defaults[name]
    }
    if found:
        function = found.name.partition(":")[2]  # One file may hold several.
        flags["--teacher"] = digest([found.kind, found.sha256, function])
        flags |= {f"--teacher_{name}": str(value) for name, value in found.teacher.shaping_settings().items()}
    flags = {name: digest([value]) if is_private(value) else value for name, value in flags.items()}
    if options.run.input[0].is_original:
        flags["command"] = "embed"
    if steps:
        flags["steps"] = digest([*map(describe_code, steps), *map(storage.read, step_files(options))])
    return Identity(flags, digest(map(_input_state, inputs)), dict(_versions()))


def difference(earlier: Identity, now: Identity) -> str | None:
    """How an earlier job differs from this one, in words; None if it does not, before the scan."""
    for before, after in ((earlier.flags, now.flags), (earlier.versions, now.versions)):
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) != after.get(name):
                values = [side.get(name, "not given") for side in (before, after)]
                if any(re.fullmatch(r"[0-9a-f]{32}", value) for value in values):
                    return f"{name} has changed"
                return f"{name} was {values[0]} and is now {values[1]}"
    return None if earlier.inputs == now.inputs else "the input has changed"


def is_of_this_release(identity: Identity) -> bool:
    """Another release may make other images from the same flags. One that only mends others does not."""
    theirs, ours = (each.get(_PACKAGES[0], "").split(".")[:2] for each in (identity.versions, _versions()))
    return theirs == ours


def files_digest(inputs: Sequence[Input]) -> str:
    """Of the sizes and times of the packed files. It is the same on every machine that sees them."""
    return digest(_file_state(path) for found in inputs for path in found.source.files)


def _file_digest(name: str, path: str, options: Options) -> str:
    """An inherited list of corrections that has changed adds to those remembered, and so is another job."""
    if name not in options.inherited or name not in ("drop", "relabel"):
        return digest([_file_state(path)])
    state, earlier = digest([storage.exists(path) and _file_state(path)]), latest_manifest(options.run.output)
    return state if earlier and earlier.job.flags.get(f"--{name}") == state else digest([state])


def _input_state(found: Input) -> object:
    source = found.source
    made = source.fingerprint or (describe_code(source) if found.from_python else None)
    return found.path, found.split, made, [_file_state(path) for path in source.files]


def _file_state(path: str) -> object:
    found = storage.stat(path)
    if found.is_dir:
        return [_file_state(storage.join(path, entry.name)) for entry in storage.list_dir(path)]
    return found


@functools.cache
def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
