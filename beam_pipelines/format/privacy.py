"""What a dataset may say about the machine that made it: the names of files, but not the folders above them.

In prose those folders are left out. In a flag, which must still work, a short mark stands for them. It is
made of hashes, so the path can be found again only on a machine that has it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from beam_pipelines.format.manifest import Manifest
from beam_pipelines.wording import without_secrets

_START = r"(?<![^\s'\"(\[=,])(?<!\[\^)"
"""A path starts the text, or follows a space, a quote or the like."""
_ROOT = re.compile(rf"{_START}(?:file://)?(?=/[^/\s])")
_FOLDERS = re.compile(
    rf"{_START}(?:(?:file://)?(?:/[^/\s'\"*?\[\]]+)+/|[A-Za-z]:[\\/](?:[^\\/:'\"\n]*[\\/])*)"
)
_ABSOLUTE_KEY = re.compile(r"(\d+_)?(?:/|[A-Za-z]:[\\/]|file:///)(.*)")
"""Caffe's tools put a number before the path."""
_MARK = re.compile(r"<folder ((?:[0-9a-f]{2})*)-([0-9a-f]{8})>/")


def public_manifest(manifest: Manifest, clean: Callable[[str], str]) -> Manifest:
    """The manifest as it may be published. `clean` is from `cleaner`. Names from the data stay."""
    filtered_by: dict[str, int] = {}
    for rule, count in manifest.filtered_by.items():
        filtered_by[clean(rule)] = filtered_by.get(clean(rule), 0) + count
    return dataclasses.replace(
        manifest,
        config=with_texts(manifest.config, marked),
        recipe=clean(manifest.recipe),
        notices=list(map(clean, manifest.notices)),
        filtered_by=filtered_by,
        unused=[
            dataclasses.replace(
                each, kind=clean(each.kind), example=clean(each.example), remedy=marked(each.remedy)
            )
            for each in manifest.unused
        ],
    )


def cleaner(config: dict[str, Any]) -> Callable[[str], str]:
    """Cleans the prose of the job that has these flags. A path below one of theirs starts with its name."""
    texts: list[str] = []
    with_texts(config, texts.append)
    known = {text[start:stop] for text in texts for start, stop in _folders_in(text)}
    known |= {os.path.join(os.path.realpath(folder), "") for folder in known}
    tops = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
    given = re.compile(rf"(?<![\w./])(?:{tops})")

    @functools.lru_cache(maxsize=1024)
    def clean(text: str) -> str:
        text = given.sub("", without_secrets(text))
        # Folders that exist may hold spaces, so they first become one that the pattern matches.
        return _FOLDERS.sub("", _with_folders(text, lambda _: "/folder/"))

    return clean


def is_private(text: str) -> bool:
    """Whether a flag's value holds an absolute path or a secret. The answer is the same on every machine."""
    return bool(_ROOT.search(text)) or without_secrets(text) != text


def public_key(key: str) -> str:
    """A key that an input states. An absolute path keeps its last folder and its name, as in `cat/1.jpg`."""
    if (found := _ABSOLUTE_KEY.fullmatch(key)) and key.isprintable():  # A hash may start with a slash.
        return (found[1] or "") + "/".join(re.split(r"[\\/]", found[2])[-2:])
    return without_secrets(key)


def public_names(paths: Sequence[str]) -> list[str]:
    """Paths below the folder that they share. Those on other disks or hosts keep one folder of their own."""
    parts = [without_secrets(path).split("/") for path in paths]
    by_top: dict[tuple[str, ...], list[list[str]]] = {}
    for path in parts:
        by_top.setdefault(_top(path), []).append(path[:-1])
    shared = {top: _shared_depth(min(folders), max(folders)) for top, folders in by_top.items()}
    return ["/".join(path[max(shared[_top(path)] - (len(shared) > 1), 1) :]) for path in parts]


def _shared_depth(one: list[str], other: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def _top(path: list[str]) -> tuple[str, ...]:
    """The first folder of a local path, or the host of a URL."""
    return tuple(path[:-1][: 3 if path[0] else 2])


def marked(text: str) -> str:
    """Flags or a flag's value, with a mark for the folder of each absolute path, and without secrets."""

    def mark(folder: str) -> str:
        steps = itertools.accumulate(f"/{name}" for name in folder.strip("/").split("/"))
        return f"<folder {''.join(_hash(step)[:2] for step in steps)}-{_hash(folder)[:8]}>/"

    return _with_folders(without_secrets(text), mark)


def unmarked(text: str) -> str:
    """The reverse of `marked`. Where this machine lacks a folder, the path starts at the working folder."""
    return _MARK.sub(lambda found: _find_folder(found[1], found[2]), text)


def lost_paths(config: dict[str, Any]) -> list[str]:
    """The values of these recorded flags whose folder this machine lacks."""
    texts: list[str] = []
    with_texts(config, texts.append)
    return [unmarked(text) for text in texts if not all(_find_folder(*mark) for mark in _MARK.findall(text))]


def with_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of plain data, with `change` applied to each text among its values."""
    if isinstance(value, dict):
        return {name: with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _with_folders(text: str, spell: Callable[[str], str]) -> str:
    for start, stop in reversed(list(_folders_in(text))):
        text = text[:start] + spell(text[start:stop]) + text[stop:]
    return text


def _folders_in(text: str) -> Iterator[tuple[int, int]]:
    """The span of each absolute path, up to its last name. Only the disk can tell how spaces count."""
    stop = 0
    for start in (found.end() for found in _ROOT.finditer(text)):
        if start < stop:
            continue
        stop = start + 1
        while 0 <= (slash := text.find("/", stop)) < len(text) - 1 and os.path.isdir(text[start:slash]):
            stop = slash + 1
        if stop > start + 1:
            yield start, stop


def _find_folder(steps: str, whole: str) -> str:
    """With its last slash, or empty. Each pair of digits in `steps` narrows down the names of one level."""
    folders = [""]
    for step in re.findall("..", steps):
        paths = (f"{folder}/{name}" for folder in folders for name in _names_in(folder))
        folders = [path for path in paths if _hash(path).startswith(step)]
    return next((f"{folder}/" for folder in folders if _hash(f"{folder}/").startswith(whole)), "")


def _names_in(folder: str) -> Iterable[str]:
    """Shared machines often let users enter `/home` but not list it, so their own folders are tried too."""
    names = {*os.getcwd().split("/"), *os.path.expanduser("~").split("/")} - {""}
    with contextlib.suppress(OSError):
        names.update(os.listdir(folder or "/"))
    return names


def _hash(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()
