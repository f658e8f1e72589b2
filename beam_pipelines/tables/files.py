"""The text of a user's file, which may be gzipped."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator

from beam_pipelines import storage
from beam_pipelines.errors import UsageError
from beam_pipelines.format.text import decoded
from beam_pipelines.sources.streams import open_unpacked, refusing_damage
from beam_pipelines.tables.sheet import Reading

MOST_LINE = 1 << 20
_BLOCK = 1 << 18


def require_file(path: str) -> None:
    if not storage.exists(path) or storage.is_dir(path):
        raise UsageError(f"There is no file {path}.")


def text_blocks(path: str, reading: Reading) -> Iterator[str]:
    """Pieces of the text, in which every line ends in a plain line feed."""
    require_file(path)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    with open_unpacked(path) as stream, refusing_damage(path, "text"):
        for text in decoded(iter(functools.partial(stream.read, _BLOCK), b""), path, reading.encoding):
            if "\0" in text and text.count("\0") * 8 > len(text):
                raise UsageError(f"{path} is not text. Save the table as CSV, JSON, Parquet or .xlsx.")
            yield newlines.decode(text.replace("\0", ""))


def line_blocks(path: str, reading: Reading) -> Iterator[str]:
    """As `text_blocks`, cut between lines. A trial gets only the first."""
    rest = ""
    for count, text in enumerate(text_blocks(path, reading)):
        if text and reading.most_bytes and count * _BLOCK > reading.most_bytes:
            return
        lines, feed, rest = (rest + text).rpartition("\n")
        if len(rest) > MOST_LINE:
            raise UsageError(f"{path} has a line of over {MOST_LINE:,} characters. Shorten it.")
        yield lines + feed
    yield rest and f"{rest}\n"


def read_lines(path: str, reading: Reading) -> Iterator[str]:
    """The lines that hold anything, without the spaces around them."""
    lines = (line.strip() for block in line_blocks(path, reading) for line in block.split("\n"))
    return filter(None, lines)
