"""Small reads in a database. A remote one keeps its latest pages, as the system does for a local one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from beam_pipelines import storage

_MOST_BYTES = 32 << 20


class Pages:
    def __init__(self, path: str, page_size: int) -> None:
        self._path = path
        self._size = page_size
        self._kept: dict[int, bytes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Pages, (self._path, self._size)

    def read(self, offset: int, size: int) -> bytes:
        number, start = divmod(offset, self._size)
        if storage.is_local(self._path) or start + size > self._size:
            return storage.read_range(self._path, offset, size)
        return (self._kept.get(number) or self.fetch([number])[0])[start : start + size]

    def fetch(self, numbers: Iterable[int]) -> list[bytes]:
        """Reads remote pages ahead of their use, concurrently and neighbours together."""
        if storage.is_local(self._path):
            return []
        numbers = sorted(numbers)
        pages = storage.read_ranges([(self._path, number * self._size, self._size) for number in numbers])
        if (len(self._kept) + len(pages)) * self._size > _MOST_BYTES:
            self._kept = {}
        self._kept.update(zip(numbers, pages, strict=True))
        return pages
