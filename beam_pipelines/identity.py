"""Telling one job from another."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import inspect
import pickle
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines import storage
from beam_pipelines.manifest import Identity
from beam_pipelines.options import Options

if TYPE_CHECKING:
    from beam_pipelines.inputs import Input
    from beam_pipelines.teaching import FoundTeacher

# The packages that decide which bytes are written.
_PACKAGES = ("beam-pipelines", "numpy", "pillow", "simplejpeg", "cykooz.resizer")


def digest(values: Iterable[object]) -> str:
    """A fingerprint of values whose repr is stable."""
    hasher = hashlib.blake2b(digest_size=16)
    for value in values:
        hasher.update(repr(value).encode("utf-8", "surrogateescape") + b"\n")
    return hasher.hexdigest()


def identify(
    options: Options, inputs: Sequence[Input], steps: Sequence[object], found: FoundTeacher | None = None
) -> Identity:
    """The identity of a job, as far as it is known before the scan."""
    defaults = {name: value for name, _, value in Options().flags()}
    flags = {
        f"--{name}": digest([_file_state(value)]) if flag.names_file else str(value)
        for name, flag, value in options.flags()
        if flag.shapes_output and value != defaults[name]
    }
    if found:
        function = found.name.partition(":")[2]  # One file may hold several.
        flags["--teacher"] = digest([found.kind, found.sha256, function])
        flags |= {f"--teacher_{name}": str(value) for name, value in found.teacher.shaping_settings().items()}
    if steps:
        flags["steps"] = digest(map(describe_code, steps))
    return Identity(flags, digest(map(_input_state, inputs)), _versions())


def describe_code(code: Any) -> str:
    """What can be seen of a user's function or object: its source, and the values that it carries."""
    if inspect.isfunction(code):
        cells = [cell.cell_contents for cell in code.__closure__ or ()]
        names = [code.__globals__[name] for name in code.__code__.co_names if name in code.__globals__]
        carried = [code.__defaults__, code.__kwdefaults__, *cells, *names]
        return digest([_source_of(code), *map(_describe_value, carried)])
    if inspect.isclass(code):
        return digest([_source_of(code)])
    if inspect.ismethod(code):
        return digest([describe_code(code.__func__), describe_code(code.__self__)])
    if hasattr(code, "func") and hasattr(code, "keywords"):  # functools.partial
        return digest([describe_code(code.func), _describe_value((code.args, code.keywords))])
    return digest(
        [_source_of(type(code)), _describe_value(code), _describe_value(getattr(code, "__dict__", None))]
    )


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


def files_digest(inputs: Sequence[Input]) -> str:
    """Of the sizes and times of the packed files. It is the same on every machine that sees them."""
    return digest(_file_state(path) for found in inputs for path in found.source.files)


def _input_state(found: Input) -> object:
    source = found.source
    made = source.fingerprint or (describe_code(source) if found.from_python else None)
    return found.path, found.split, made, [_file_state(path) for path in source.files]


def _file_state(path: str) -> object:
    found = storage.stat(path)
    if found.is_dir:
        return [_file_state(storage.join(path, entry.name)) for entry in storage.list_dir(path)]
    return found


def _source_of(code: Any) -> object:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # Typed at a prompt, or built in.
        compiled = getattr(code, "__code__", None)
        if compiled is None:
            return code.__qualname__
        return compiled.co_code, compiled.co_names, [c for c in compiled.co_consts if not inspect.iscode(c)]


def _describe_value(value: Any) -> object:
    """Data by content and code by source; of anything else only the type, since its state may not repeat."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_describe_value(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe_value(item)) for item in value)
    if isinstance(value, dict):
        return [_describe_value(item) for item in value.items()]
    if inspect.isfunction(value):
        return _source_of(value)
    if hasattr(value, "__array_interface__") or hasattr(value, "__fspath__"):
        return hashlib.blake2b(pickle.dumps(value, 4)).hexdigest()
    if inspect.isclass(value):
        return value.__qualname__
    if hasattr(type(value), "state_dict"):  # A PyTorch module.
        return repr(value), _describe_value(dict(value.state_dict()))
    if hasattr(type(value), "get_weights"):  # A Keras model.
        return _describe_value(value.get_weights())
    if hasattr(type(value), "detach"):
        return _describe_value(value.detach().cpu().double().numpy())
    return type(value).__qualname__


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
