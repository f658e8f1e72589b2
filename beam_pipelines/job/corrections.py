"""Reading the lists of --drop and --relabel, which name samples by their keys in the finished dataset."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.options import Options
from beam_pipelines.tables import text

_KEY_TITLES = ("key", "path", "file", "filename", "file_name", "image", "name", "id")
_LABEL_TITLES = ("new_label", "new label", "label", "class")


def correction_files(options: Options) -> Iterator[tuple[str, str]]:
    """Each that is given, after its flag."""
    given = (("--drop", options.selection.drop), ("--relabel", options.selection.relabel))
    return ((flag, path) for flag, path in given if path)


def read_drops(options: Options) -> list[str]:
    """A line has a key, as it is or as a JSON string. What follows a tab is a remark."""
    if not (path := options.selection.drop) or not (encoding := _encoding("--drop", path, options)):
        return []
    with text.open_text(path, encoding) as file:
        keys = [_key(line) for line in (line.strip(" \r\n\xa0\ufeff") for line in file) if line[:1] != "#"]
    return list(dict.fromkeys(filter(None, keys)))


def read_relabels(options: Options) -> dict[str, str]:
    """The new label of each key."""
    if not (path := options.selection.relabel) or not (encoding := _encoding("--relabel", path, options)):
        return {}
    lines = text.read_lines(path, encoding, text.find_delimiter(path, encoding))
    rows = [(number, cells) for number, cells in lines if not cells[0].startswith(("#", "sep="))]
    titles = [cell.lower() for cell in rows[0][1]] if rows else []
    key_at, label_at, width = 0, 1, 2
    if {*titles} & {*_KEY_TITLES} and {*titles} & {*_LABEL_TITLES}:
        key_at, label_at = (
            next(titles.index(title) for title in known if title in titles)
            for known in (_KEY_TITLES, _LABEL_TITLES)
        )
        rows, width = rows[1:], len(titles)
    labels: dict[str, str] = {}
    for number, cells in rows:
        if not max(key_at, label_at) < len(cells) <= width or not cells[label_at]:
            raise UsageError(
                f"{path}, line {number}: expected a key and its new label, as in cats/7.jpg,dogs. If there "
                "are more columns, title those two key and label."
            )
        if labels.setdefault(cells[key_at], cells[label_at]) != cells[label_at]:
            raise UsageError(
                f"{path}, line {number}: {cells[key_at]!r} is listed twice, with different labels."
            )
    return labels


def _encoding(flag: str, path: str, options: Options) -> str | None:
    """None for an empty file."""
    if not storage.exists(path) or storage.is_dir(path):
        raise UsageError(f"{flag} {path}: there is no such file.")
    return text.find_encoding(path, options.labels.label_encoding) if storage.stat(path).size else None


def _key(line: str) -> str:
    if line.startswith('"'):
        with contextlib.suppress(ValueError):
            return str(json.JSONDecoder().raw_decode(line)[0])
    return line.partition("\t")[0].rstrip(" ")
