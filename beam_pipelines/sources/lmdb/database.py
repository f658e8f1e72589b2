"""The B+ tree in an LMDB data file (64-bit, little-endian), walked with plain range reads.

LMDB's own library maps the file and trusts it: a zeroed page aborts the process and a truncated file kills it
with SIGBUS. Reading the pages ourselves also needs no lock and no local disk, and tells where values stand.
"""

from __future__ import annotations

import bisect
import contextlib
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beam_pipelines import storage
from beam_pipelines.errors import DamageError, UsageError

_MAGIC = b"\xde\xc0\xef\xbe"
_HEADER_SIZES = {1: 16, 3: 24}
"""A page header's size in each version of the format: LMDB 0.9 writes 1, and LMDB 1.0 writes 3."""
_META = struct.Struct("<4sI16xI44x6xH8xQQQQ8xQ")
_NODE = struct.Struct("<IHH")
"""A value's size (in a branch, the low bits of a page number), flags (the high bits), and the key's size."""
_BRANCH, _LEAF = 1, 2
_OVERFLOWS, _DATABASE, _DUPLICATES = 1, 2, 4
_MOST_LEVELS = 32
_MOST_KEPT_BYTES = 32 << 20


class _Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    depth: int
    leaf_pages: int
    overflow_pages: int
    entries: int
    root: int
    transaction: int


class Item(NamedTuple):
    """A key, and where its value stands in the file. The place is unchecked."""

    key: bytes
    offset: int
    size: int
    is_nested: bool = False
    """The value is a named database, or the several values of one key."""


class Pages:
    """Small reads. The latest pages of a remote file are kept, as the system keeps a local one's."""

    def __init__(self, path: str, page_size: int) -> None:
        self._path = path
        self._size = page_size
        self._kept: dict[int, bytes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Pages, (self._path, self._size)

    def read(self, offset: int, size: int) -> bytes:
        number, start = divmod(offset, self._size)
        if storage.has_cheap_requests(self._path) or start + size > self._size:
            return storage.read_range(self._path, offset, size)
        return (self._kept.get(number) or self.fetch([number])[0])[start : start + size]

    def fetch(self, numbers: Iterable[int]) -> list[bytes]:
        """Reads remote pages ahead of their use, concurrently and neighbours together."""
        if storage.has_cheap_requests(self._path):
            return []
        numbers = sorted(numbers)
        pages = storage.read_ranges([(self._path, number * self._size, self._size) for number in numbers])
        if (len(self._kept) + len(pages)) * self._size > _MOST_KEPT_BYTES:
            self._kept = {}
        self._kept.update(zip(numbers, pages, strict=True))
        return pages


class Database:
    """The main database of a file, as its last transaction left it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = storage.stat(path).size
        self.meta = _read_meta(path)
        self._header = _HEADER_SIZES[self.meta.version]
        self.pages = Pages(path, self.meta.page_size)

    def leaves(self, start: bytes = b"") -> Iterator[int]:
        """The pages that hold the keys from `start` on, in key order, and broken pages above them."""
        seen = set()
        pending = [(self.meta.root, self.meta.depth)] if self.meta.entries else []
        while pending:
            page, level = pending.pop()
            if level <= 1:
                yield page
            elif page not in seen:
                seen.add(page)
                try:
                    children = self._children(page)
                except DamageError:
                    yield page
                    continue
                first = _child_for(start, children) if start else 0
                pending += [(child, level - 1) for _, child in reversed(children[first:])]

    def items(self, leaf: int) -> list[Item]:
        """What a leaf holds. Raises DamageError."""
        page, nodes = self._nodes(leaf, _LEAF)
        items = []
        for key, size, flags, end in nodes:
            offset = leaf * self.meta.page_size + end
            if flags & _OVERFLOWS:
                offset = int.from_bytes(page[end : end + 8], "little") * self.meta.page_size + self._header
            elif end + size > len(page):
                raise self._damage(leaf)
            items.append(Item(key, offset, size, flags in (_DATABASE, _DUPLICATES, _DATABASE | _DUPLICATES)))
        return items

    def find(self, key: bytes) -> Item | None:
        """The item with this key, unless there is none or damage hides it."""
        return next(self.find_all([key]))

    def find_all(self, keys: Iterable[bytes]) -> Iterator[Item | None]:
        """`find` for each key. Neighbouring keys share the reading of their leaf."""
        leaf: dict[bytes, Item] = {}
        for key in keys:
            if key not in leaf:
                with contextlib.suppress(DamageError):
                    leaf = {item.key: item for item in self.items(next(self.leaves(key), 0))}
            yield leaf.get(key)

    def key_from(self, key: bytes) -> bytes | None:
        """The first key that is not below this one, among those that damage does not hide."""
        for leaf in self.leaves(key):
            with contextlib.suppress(DamageError):
                if later := [item.key for item in self.items(leaf) if item.key >= key]:
                    return later[0]
        return None

    def value(self, item: Item | None, limit: int = 1 << 20) -> bytes | None:
        """A small value, unless it is absent, over `limit` or past the end of the file."""
        if item is None or item.size > limit or item.offset + item.size > self.size:
            return None
        return self.pages.read(item.offset, item.size)

    def _children(self, branch: int) -> list[tuple[bytes, int]]:
        return [(key, high << 32 | low) for key, low, high, _ in self._nodes(branch, _BRANCH)[1]]

    def _nodes(self, number: int, kind: int) -> tuple[bytes, list[tuple[bytes, int, int, int]]]:
        """A page, and for each node its key, its two numbers and where what follows the key starts."""
        size, is_new = self.meta.page_size, self.meta.version > 1
        if (number + 1) * size > self.size:
            raise self._damage(number)
        page = self.pages.read(number * size, size)
        base = self._header if is_new else 0
        nodes = []
        try:
            flags, used = struct.unpack_from("<HH", page, self._header - 6)
            for pointer in struct.unpack_from(f"<{(base + used - self._header) // 2}H", page, self._header):
                low, high, key_size = _NODE.unpack_from(page, base + pointer)
                start = base + pointer + _NODE.size
                padding = key_size % 2 if is_new else 0
                nodes.append((page[start : start + key_size], low, high, start + key_size + padding))
        except struct.error:
            raise self._damage(number) from None
        if not nodes or flags & (_BRANCH | _LEAF) != kind or int.from_bytes(page[:8], "little") != number:
            raise self._damage(number)
        return page, nodes

    def _damage(self, page: int) -> DamageError:
        how = "is cut short" if (page + 1) * self.meta.page_size > self.size else "is damaged"
        return DamageError(f"the database {how}: page {page} is lost, with all the entries that it lists")


def _child_for(key: bytes, children: list[tuple[bytes, int]]) -> int:
    """The first child of a branch has no key of its own."""
    return bisect.bisect_right(children, key, lo=1, key=lambda child: child[0]) - 1


def _read_meta(path: str) -> _Meta:
    """The newer of the two descriptions that a file starts with."""
    head = storage.read_range(path, 0, 1 << 17).ljust(1 << 17, b"\0")
    for version, header in _HEADER_SIZES.items():
        first = _Meta._make(_META.unpack_from(head, header))
        if first[:2] == (_MAGIC, version) and 512 <= first.page_size <= 1 << 16:
            second = _Meta._make(_META.unpack_from(head, first.page_size + header))
            meta = max(first, second, key=lambda meta: meta.transaction)
            if second[:3] == first[:3] and meta.depth <= _MOST_LEVELS:
                return meta
    raise UsageError(
        f"{path} cannot be opened as LMDB: its first pages are damaged, or not those of a 64-bit database. "
        "Check --input, or copy it again."
    )
