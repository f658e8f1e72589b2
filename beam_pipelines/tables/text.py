"""Text files as editors and spreadsheets save them: the encoding, the delimiter, and rows of cells."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import encoding_of
from beam_pipelines.sources.splits import is_split
from beam_pipelines.tables.cells import IMAGE_EXTENSION, as_number, counts_up

Line = tuple[int, list[str]]
"""A line's number and its cells."""
Lines = Callable[[], Iterator[Line]]

GLANCE = 1000
"""How many rows decide what a file's columns are."""

_DETECTED_BYTES = 8 << 20
_STRAY_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_PADDING = "\0 \t\r\n\xa0\ufeff\u200b\u3000\x1a"
_NAME_FIRST = re.compile(rf'([^"]+?{IMAGE_EXTENSION})(?:\s+(.*))?')
_WORD = re.compile(r'"([^"]*)"|(\S+)')


def find_encoding(path: str, given: str | None) -> str:
    """The encoding in which all of the file can be read."""
    data = _telling_bytes(path)
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{path} is a workbook or an archive. Save the table as CSV or .xlsx.")
    if data.count(0) * 8 <= len(data):  # Not UTF-16. One control in a hundred would pass for binary data.
        data = data.translate(None, _STRAY_CONTROLS)
    found = given or encoding_of(data)
    if not found:
        raise UsageError(
            f"{path} is not text. A label file is a text table, JSON, Parquet, .xlsx, .mat or .npy. "
            "If it is one, name its encoding with --label_encoding."
        )
    try:
        with open_text(path, encoding := found.replace("ascii", "utf-8")) as file:
            while file.read(1 << 20):
                pass
    except UnicodeError:
        raise UsageError(
            f"{path} is not {given or 'UTF-8'} text. Name its encoding with --label_encoding."
        ) from None
    return encoding


def _telling_bytes(path: str) -> bytes:
    """The start of the file, and then only such stretches of lines as are not plain ASCII."""
    with _open_bytes(path) as stream:
        data = b""
        while len(data) < _DETECTED_BYTES and (lines := stream.read(1 << 18) + stream.readline(1 << 18)):
            if not data or not lines.isascii() or b"\0" in lines:
                data += lines
        return data


@contextlib.contextmanager
def open_text(path: str, encoding: str) -> Iterator[io.TextIOWrapper]:
    with _open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)


@contextlib.contextmanager
def _open_bytes(path: str) -> Iterator[IO[bytes]]:
    with storage.open_read(path) as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        try:
            yield gzip.GzipFile(fileobj=file) if is_packed else file  # type: ignore[misc]
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UsageError(f"{path} is damaged: {error}. Copy it again.") from None


def find_delimiter(path: str, encoding: str) -> str:
    """The one that cuts most lines alike. A space stands for any run of white space."""
    with open_text(path, encoding) as file:
        lines = list(itertools.islice((line for line in file if line.strip(_PADDING)), GLANCE))
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        return declared[1]
    lines = [line for line in lines if not line.startswith("#")] or lines

    def agreement(delimiter: str) -> int:
        widths = Counter(
            len(next(csv.reader([line[:100_000].replace("\0", "")], delimiter=delimiter))) for line in lines
        )
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;|,", key=agreement)
    cut = sum(best in line.strip() for line in lines)
    return best if agreement(best) and cut * 2 >= len(lines) else " "


def read_lines(path: str, encoding: str, delimiter: str) -> Iterator[Line]:
    """The rows that hold anything, without padding or empty cells at their end."""
    with open_text(path, encoding) as file:
        lines = (line.replace("\0", "") for line in file)
        rows = _spaced(lines) if delimiter == " " else _delimited(lines, delimiter, path)
        for number, row in rows:
            cells = [cell.strip(_PADDING) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells


def _delimited(lines: Iterable[str], delimiter: str, path: str) -> Iterator[Line]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            # A quote left open swallows the rows after it into one cell.
            if reader.line_num > start and any(delimiter in cell.partition("\n")[2] for cell in row):
                swallowed = (
                    cell.endswith("\n") or re.search(IMAGE_EXTENSION, cell) for cell in row if "\n" in cell
                )
                if any(swallowed):
                    raise csv.Error
            yield start, row
            start = reader.line_num + 1
    except csv.Error:
        raise UsageError(f"{path}, line {start}: a quotation mark is never closed.") from None


def _spaced(lines: Iterator[str]) -> Iterator[Line]:
    """A number before a path is part of it, unless such numbers count the rows."""
    first = list(itertools.islice(lines, GLANCE))
    filled = [line.split(None, 1) for line in first if line.strip(_PADDING).strip()]
    counted = counts_up([words[0] for words in filled]) and all("/" in words[-1] for words in filled)
    for number, line in enumerate(itertools.chain(first, lines), 1):
        words = line.split(None, 1) if counted else []
        yield number, [words[0], *_words(words[1])] if len(words) == 2 else _words(line)


def _words(line: str) -> list[str]:
    """A file name may hold spaces, and so may a class name after it."""
    line = line.strip(_PADDING)
    named = _NAME_FIRST.fullmatch(line)
    words = [quoted or bare for quoted, bare in _WORD.findall((named[2] or "") if named else line)]
    if not named:
        return words
    if len(words) > 1 and not any(is_split(word) or as_number(word) is not None for word in words):
        words = [" ".join(words)]
    return [named[1], *words]
