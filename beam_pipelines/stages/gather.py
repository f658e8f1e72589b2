"""Reading entries back from many runs in the order of their positions, a bounded window at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from google_crc32c import value as crc32c

from beam_pipelines import storage
from beam_pipelines.stages.runs import ENTRY_HEAD, KEPT, RunTable, discard_damaged
from transforms.sample import Drop

SLOT = np.dtype([("run", "<u4"), ("offset", "<i8"), ("stored", "<u4"), ("size", "<u4")])
"""Where an entry is, its size, and that of its payload."""

_WINDOW_BYTES = 32 << 20
_WINDOW_ENTRIES = 1 << 15


def locate(table: RunTable, run: int, drops: dict[Drop, int]) -> tuple[np.ndarray, np.ndarray]:
    """The slots of a run's outcomes, and their drops renumbered by `drops`, to which new ones are added."""
    rows = table.rows
    slots = np.empty(len(rows), SLOT)
    slots["run"], slots["stored"], slots["size"] = run, rows["stored"], rows["size"]
    slots["offset"] = np.cumsum(rows["stored"], dtype=np.int64) - rows["stored"]
    # KEPT is -1, so it picks the last number.
    numbers = np.array([*(drops.setdefault(drop, len(drops)) for drop in table.drops), KEPT], np.int32)
    return slots, numbers[rows["drop"]]


def gather_entries(runs: Sequence[str], slots: np.ndarray) -> Iterator[bytes]:
    """The entries as they are stored."""
    for window in _windows(slots, slots["stored"]):
        yield from _read_entries(runs, window)


def gather_payloads(runs: Sequence[str], slots: np.ndarray) -> Iterator[bytes]:
    """The payloads, with pointers followed and checksums verified. Raises DamageError."""
    for window in _windows(slots, slots["size"]):
        entries = _read_entries(runs, window)
        heads = [ENTRY_HEAD.unpack_from(entry) for entry in entries]
        pointed = _follow_pointers(entries, heads, window["size"].tolist())
        for number, (entry, (crc, _, path_size)) in enumerate(zip(entries, heads, strict=True)):
            payload = entry[ENTRY_HEAD.size + path_size :]
            if path_size:
                payload += pointed.get(number, b"")
            if crc32c(payload) != crc:
                run = runs[window["run"][number]]
                blamed = f"{_path(entry, path_size)} changed" if path_size else f"{run} was damaged"
                raise discard_damaged(run, f"{blamed} while the job ran")
            yield payload


def _windows(slots: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    start = 0
    while start < len(slots):
        ends = np.cumsum(sizes[start : start + _WINDOW_ENTRIES], dtype=np.int64)
        count = max(1, int(np.searchsorted(ends, _WINDOW_BYTES, side="right")))
        yield slots[start : start + count]
        start += count


def _read_entries(runs: Sequence[str], window: np.ndarray) -> list[bytes]:
    """Runs are sorted, so what a window needs of each is one stretch, unless some of it was dropped."""
    order = np.lexsort((window["offset"], window["run"]))
    run, offset, stored = (window[name][order] for name in ("run", "offset", "stored"))
    ends = offset + stored
    breaks = np.flatnonzero((run[1:] != run[:-1]) | (offset[1:] != ends[:-1])) + 1
    stretches = list(itertools.pairwise([0, *breaks.tolist(), len(order)]))
    ranges = [(runs[run[a]], int(offset[a]), int(ends[b - 1] - offset[a])) for a, b in stretches]
    entries = [b""] * len(order)
    numbers, sizes = order.tolist(), stored.tolist()
    for (first, stop), data in zip(stretches, storage.read_ranges(ranges), strict=True):
        at = 0
        for number, size in zip(numbers[first:stop], sizes[first:stop], strict=True):
            entries[number] = data[at : at + size]
            at += size
    return entries


def _follow_pointers(
    entries: list[bytes], heads: list[tuple[int, int, int]], sizes: list[int]
) -> dict[int, bytes]:
    """The bytes that entries point at, by entry, read in storage order. A missing file gives none."""
    wanted = sorted(
        (_path(entry, path_size), offset, max(0, size + ENTRY_HEAD.size + path_size - len(entry)), number)
        for number, (entry, (_, offset, path_size), size) in enumerate(
            zip(entries, heads, sizes, strict=True)
        )
        if path_size
    )
    try:
        parts = storage.read_ranges([pointer[:3] for pointer in wanted])
    except (FileNotFoundError, OverflowError, ValueError):
        wanted = [pointer for pointer in wanted if pointer[1] < 2**62 and storage.exists(pointer[0])]
        parts = storage.read_ranges([pointer[:3] for pointer in wanted])
    return {pointer[3]: part for pointer, part in zip(wanted, parts, strict=True)}


def _path(entry: bytes, size: int) -> str:
    return entry[ENTRY_HEAD.size : ENTRY_HEAD.size + size].decode("utf-8", "surrogateescape")
