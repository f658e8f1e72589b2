"""The optional `.idx` file, which gives records their keys and tells which ones damage took."""

from __future__ import annotations

import bisect
import itertools
import math
import re
import sys
from collections.abc import Iterator
from operator import itemgetter

from beam_pipelines import storage

_LINE = re.compile(r"^([^\t\n]+)\t([0-9]{1,19})\r?$", re.MULTILINE)
_BLOCK = 1 << 14


class Index:
    """Lines of `key<TAB>offset` in write order. It is searched by bisection, and never loaded whole."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = storage.stat(path).size

    def since(self, start: int, stop: float = math.inf) -> Iterator[tuple[int, str]]:
        """The offset and key of each record from the offset `start` on, and before `stop`."""
        blocks = range(-(-self.size // _BLOCK))
        after = bisect.bisect_left(blocks, start, key=self._first_offset)
        lines = itertools.chain.from_iterable(
            self._lines(block, _BLOCK) for block in blocks[max(after - 1, 0) :]
        )
        return itertools.takewhile(
            lambda line: line[0] < stop, itertools.dropwhile(lambda line: line[0] < start, lines)
        )

    def _first_offset(self, block: int) -> int:
        return next(self._lines(block, 256), (sys.maxsize,))[0]

    def _lines(self, block: int, size: int) -> Iterator[tuple[int, str]]:
        """The lines that start in the first `size` bytes of a block."""
        if block:
            text = storage.read_range(self.path, block * _BLOCK - 1, size + 256)
        else:
            text = b"\n" + storage.read_range(self.path, 0, size + 256)
        end = text.find(b"\n", size)
        text = text[text.find(b"\n") + 1 : end if end >= 0 else None]
        lines = _LINE.findall(text.decode(errors="surrogateescape"))
        return zip(map(int, map(itemgetter(1), lines)), map(itemgetter(0), lines), strict=True)
