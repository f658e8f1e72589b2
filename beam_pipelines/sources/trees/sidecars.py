"""Small files named after an image, as in a WebDataset: its caption, its class and its fields."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

from beam_pipelines.format.text import as_text
from beam_pipelines.meaning.cells import is_number
from beam_pipelines.sources.base import Entry

ENDINGS = (".json", ".caption", ".txt", ".cls")
MOST_BYTES = 64 << 10
"""A larger file is no sidecar."""


def sidecars_of(image: str, present: Container[str]) -> list[str]:
    """At most one of each kind: `a.b.txt` or `a.b.jpg.txt` for `a.b.jpg`, and WebDataset's `a.cls`."""
    folder, slash, name = image.rpartition("/")
    stem = folder + slash + (name.rpartition(".")[0] or name)
    found = []
    for ending in ENDINGS:
        if (path := stem + ending) in present or (path := image + ending) in present:
            found.append(path)
    if "." in stem and not (found and found[-1].endswith(".cls")):
        found += filter(present.__contains__, [f"{folder}{slash}{name.partition('.')[0]}.cls"])
    return found


def has_class_files(images: Iterable[str], others: Collection[str]) -> bool:
    """LaTeX has `.cls` files too, so one must be named after an image."""
    classes = {path for path in others if path.endswith(".cls")}
    return bool(classes) and any(sidecars_of(image, classes) for image in images)


def with_sidecars(entry: Entry, files: Mapping[str, bytes], encoding: str | None) -> tuple[Entry, list[str]]:
    """`entry` with what the files say, and those of them that say nothing about it."""
    fields: dict[str, Any] = {}
    unused = []
    for path, data in files.items():
        if path.endswith(".cls"):
            entry = _with_class(entry, data.strip())
        elif path.endswith(".json") and (own := _fields(data)) is not None:
            fields |= own
        elif (
            path.endswith(".json")
            or "\0" in (text := as_text(data, path, encoding))
            or (len(files) == 1 and _is_table(text := text.strip()))
        ):
            unused.append(path)
        elif text.strip():
            fields["text"] = text.replace("\r\n", "\n").strip()
    return entry._replace(fields=fields or None), unused


def _with_class(entry: Entry, text: bytes) -> Entry:
    if re.fullmatch(rb"-?\d{1,18}", text):
        return entry._replace(label=int(text))
    return entry._replace(fault=entry.fault or "its .cls file does not hold a whole number")


def _fields(data: bytes) -> dict[str, Any] | None:
    try:
        fields = json.loads(data)
    except (RecursionError, ValueError):
        return None
    if not isinstance(fields, dict):
        return None
    # The job gives these names a meaning and a type, which another program's file need not share.
    return {f"json/{n}" if n.startswith(("objects/", "_")) else n: value for n, value in fields.items()}


def _is_table(text: str) -> bool:
    """Whether it ends in a row of coordinates, as YOLO's, KITTI's and ICDAR's label files do."""
    cells = text.rpartition("\n")[2].replace(",", " ").split()
    numbers = sum(map(is_number, cells))
    return numbers >= 4 and numbers * 4 >= len(cells) * 3
