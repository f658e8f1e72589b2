"""Checks on where a command may write."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable

from beam_pipelines import storage
from beam_pipelines.errors import UsageError


def check_file(path: str, flag: str, inputs: Iterable[str], *, overwrite: bool) -> None:
    """Raises UsageError unless the file `path`, which `flag` names, may be written."""
    for given in inputs:
        if is_within(path, given):
            raise UsageError(f"{path} is in the input, which is never written to. Choose another {flag}.")
    if storage.is_dir(path):
        raise UsageError(f"{path} is a folder. Give {flag} the name of a file.")
    if not overwrite and (storage.exists(path) or os.path.islink(path)):
        raise UsageError(f"{path} exists. Add --overwrite to replace it, or choose another {flag}.")


def is_within(path: str, outer: str) -> bool:
    """Whether `path`, under any of its names, is `outer` or lies below it. `outer` may be a glob."""
    # A link is replaced where it stands, so both its place and its target count.
    place = storage.join(storage.real_path(storage.parent(path)), storage.basename(path))
    for name in {path, place, storage.real_path(path)}:
        while name != "/":
            if _is_same(name, outer):
                return True
            name = storage.parent(name)
    return False


def _is_same(path: str, other: str) -> bool:
    if os.path.exists(other):
        return os.path.exists(path) and os.path.samefile(path, other)
    return path == other or fnmatch.fnmatchcase(path, other)
