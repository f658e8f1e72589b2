"""The items of the lists in a JSON object, in one pass and a few at a time, however large the file is.

Streaming parsers give the items of only one list in a pass, or else every number as an event in Python.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Container, Iterator
from typing import Any

import jiter

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_TO_LAST_GAP = re.compile(r".*\}(?=\s*,\s*\{)", re.DOTALL)


def list_items(blocks: Iterator[str], keyed: Container[str] = ()) -> Iterator[tuple[str, list[Any]]]:
    """Some items at a time, with the name of their list. Raises ValueError.

    The lists named in `keyed` may be objects that hold their items, or lists of them, under ids.
    """
    text = _Text(blocks)
    for name in text.names():
        if text.peek() == "[":
            for _ in text.members("[", "]"):
                yield name, text.objects() or [text.value()]
        elif text.peek() == "{" and name in keyed:
            for id in text.names():
                held = items if isinstance(items := text.value(), list) else [items]
                yield (
                    name,
                    [{"id": id} | (item if isinstance(item, dict) else {"name": item}) for item in held],
                )
        else:
            text.value()


class _Text:
    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._text, self._at = blocks, "", 0
        self._may_cut = True

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member, which the caller reads."""
        self.expect(opening)
        while self.peek() != closing:
            yield
            if self._text.startswith(",", self._at):
                self._at += 1
            elif self.peek() != closing:
                self.expect(",")
        self._at += 1

    def names(self) -> Iterator[str]:
        """Stops before each value of an object, which the caller reads."""
        for _ in self.members("{", "}"):
            name = self.value()
            self.expect(":")
            self.peek()
            yield name

    def objects(self) -> list[Any]:
        """All the next items of a list that end in the text at hand, which is several times as fast.

        It guesses where the last one ends. If that does not parse, it gives none until there is more text.
        """
        may_cut, self._may_cut = self._may_cut, False
        if may_cut and (found := _TO_LAST_GAP.match(self._text, self._at)):
            with contextlib.suppress(ValueError):
                items, self._at = jiter.from_json(f"[{found[0]}]".encode()), found.end()
                return items
        return []

    def value(self) -> Any:
        """The one before which `members` or `names` has stopped."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                # A number at the end of the text may go on in the next block.
                if end + 32 < len(self._text) or not self._read_on():
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                if not self._read_on():
                    raise ValueError(f"{error.msg} {self._text[error.pos : error.pos + 30]!r}") from None

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError(f"expected {mark!r} before {self._text[self._at : self._at + 30]!r}")
        self._at += 1

    def peek(self) -> str:
        while (at := _SPACE.match(self._text, self._at).end()) == len(self._text):  # type: ignore[union-attr]
            if not self._read_on():
                raise ValueError("it is cut short")
        self._at = at
        return self._text[at]

    def _read_on(self) -> bool:
        """At least doubles what is left of the text. False at the end of the file."""
        more, wanted = "", len(self._text) - self._at
        while len(more) <= wanted and (block := next(self._blocks, None)) is not None:
            more += block
        if more:
            self._text, self._at, self._may_cut = self._text[self._at :] + more, 0, True
        return bool(more)
