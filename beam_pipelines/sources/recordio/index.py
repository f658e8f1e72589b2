"""The optional `.idx` file, which gives records their keys and tells which ones damage took."""

from __future__ import annotations

import bisect
import re
import sys
from collections.abc import Iterator

from beam_pipelines import storage

_LINE = re.compile(rb"^([^\t\n]+)\t(\d{1,19})\r?$", re.MULTILINE)
_BLOCK = 1 << 16


class Index:
    """Lines of `key<TAB>offset` in write order. It is searched by bisection, and never loaded whole."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = storage.stat(path).size

    def since(self, offset: int) -> Iterator[tuple[int, str]]:
        """The offset and key of each record from `offset` on."""
        blocks = range(-(-self.size // _BLOCK))
        after = bisect.bisect_left(blocks, offset, key=self._first_offset)
        for block in blocks[max(after - 1, 0) :]:
            yield from (line for line in self._lines(block, _BLOCK) if line[0] >= offset)

    def _first_offset(self, block: int) -> int:
        lines = self._lines(block, 256)
        return lines[0][0] if lines else sys.maxsize

    def _lines(self, block: int, size: int) -> list[tuple[int, str]]:
        """The lines that start in the first `size` bytes of a block."""
        if block:
            text = storage.read_range(self.path, block * _BLOCK - 1, size + 256)
        else:
            text = b"\n" + storage.read_range(self.path, 0, size + 256)
        end = text.find(b"\n", size)
        lines = _LINE.findall(text, text.find(b"\n") + 1, end if end >= 0 else len(text))
        return [(int(offset), key.decode(errors="surrogateescape")) for key, offset in lines]
