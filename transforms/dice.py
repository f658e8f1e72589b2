"""Random numbers that depend on nothing but the name they are given."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Sequence
from typing import TypeVar

Range = tuple[float, float]
DISTRIBUTIONS = ("uniform", "normal", "extremes")

_Item = TypeVar("_Item")
_WORDS = struct.Struct("<8Q")


class Dice:
    """The draws of one op for one view of one sample.

    They are a hash of the name and a counter. That starts several times faster than a seeded generator, and
    no release of Python or NumPy can change it.
    """

    __slots__ = ("_blocks", "_name", "_words")

    def __init__(self, seed: int, key: str, view: int, op: str) -> None:
        self._name = f"{seed} {view} {op} {key}".encode("utf-8", "surrogatepass")
        self._blocks = 0
        self._words: list[int] = []

    def word(self) -> int:
        """64 random bits."""
        if not self._words:
            self._words = list(_WORDS.unpack(hashlib.blake2b(b"%d %b" % (self._blocks, self._name)).digest()))
            self._blocks += 1
        return self._words.pop()

    def fraction(self) -> float:
        """Uniform from 0 up to, but never, 1."""
        return (self.word() >> 11) / 2**53

    def chance(self, probability: float) -> bool:
        return self.fraction() < probability

    def normal(self) -> float:
        """With mean 0 and standard deviation 1."""
        return math.sqrt(-2 * math.log(1 - self.fraction())) * math.cos(math.tau * self.fraction())

    def between(self, bounds: Range, distribution: str = "uniform") -> float:
        """`normal` has the bounds two standard deviations out and stays inside; `extremes` picks a bound."""
        low, high = bounds
        if distribution == "extremes":
            return self.pick(bounds)
        if distribution == "uniform":
            return low + (high - low) * self.fraction()
        while abs(deviation := self.normal()) >= 2:
            pass
        return low + (high - low) * (deviation + 2) / 4

    def integer(self, low: int, high: int, distribution: str = "uniform") -> int:
        """From `low` to `high`, both included."""
        return min(high, math.floor(self.between((low, high + 1), distribution)))

    def pick(self, items: Sequence[_Item]) -> _Item:
        return items[self.word() % len(items)]

    def shuffled(self, items: Sequence[_Item]) -> list[_Item]:
        return sorted(items, key=lambda _: self.word())
