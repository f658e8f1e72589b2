"""Paths are strings: local ones, or URLs."""

from __future__ import annotations

import os
from typing import NamedTuple


class Stat(NamedTuple):
    """A file or folder. `stamp` changes when a file is rewritten."""

    name: str
    is_dir: bool
    size: int
    stamp: str


class Range(NamedTuple):
    """`size` bytes of a file, from `offset`."""

    path: str
    offset: int
    size: int


def is_local(path: str) -> bool:
    return "://" not in path


def has_cheap_requests(*paths: str) -> bool:
    """Whether a seek, a small read or a listing takes microseconds, and not a round trip that is billed."""
    return all(map(is_local, paths))


def real_path(path: str) -> str:
    """The path without its links. A store has none."""
    return os.path.realpath(path) if is_local(path) else path


def absolute(path: str | os.PathLike[str]) -> str:
    """The form of a user's path that means the same in every process."""
    path = os.fspath(path).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def join(folder: str, *names: str) -> str:
    return "/".join((folder.rstrip("/"), *names))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def bucket_of(url: str) -> str:
    """As `gs://bucket`."""
    return "/".join(url.split("/")[:3])


def basename(path: str) -> str:
    return path.rpartition("/")[2]
