"""Reading entries back from many runs in the order of their positions, a bounded window at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from google_crc32c import value as crc32c

from beam_pipelines import storage
from beam_pipelines.stages.runs import ENTRY_HEAD, ENTRY_HEADS, NO_DROP, RunTable, discard_damaged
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
    # NO_DROP is -1, so it picks the last number.
    numbers = np.array([*(drops.setdefault(drop, len(drops)) for drop in table.drops), NO_DROP], np.int32)
    return slots, numbers[rows["drop"]]


def gather_entries(runs: Sequence[str], slots: np.ndarray) -> Iterator[bytes]:
    """The entries as they are stored."""
    for window in _windows(slots, slots["stored"]):
        yield from _read_entries(runs, window)


def gather_payloads(runs: Sequence[str], slots: np.ndarray) -> Iterator[bytes]:
    """The payloads, with pointers followed and checksums verified. Raises DamageError."""
    for window in _windows(slots, slots["size"]):
        entries = _read_entries(runs, window)
        heads = np.frombuffer(b"".join([entry[: ENTRY_HEAD.size] for entry in entries]), ENTRY_HEADS)
        starts = (heads["path_size"].astype(np.int64) + ENTRY_HEAD.size).tolist()
        paths = [entry[ENTRY_HEAD.size : start] for entry, start in zip(entries, starts, strict=True)]
        pointed_sizes = window["size"].astype(np.int64) + starts - window["stored"]
        pointed = _follow_pointers(paths, heads["offset"], pointed_sizes)
        for number, crc in enumerate(heads["crc"].tolist()):
            payload = entries[number][starts[number] :] + pointed[number]
            if crc32c(payload) != crc:
                run, path = runs[window["run"][number]], _decoded(paths[number])
                blamed = f"{path} changed" if path else f"{run} was damaged"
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


def _follow_pointers(paths: list[bytes], offsets: np.ndarray, sizes: np.ndarray) -> list[bytes]:
    """The bytes that each entry points at, read in storage order. A broken pointer gives none."""
    ranks = {path: rank for rank, path in enumerate(sorted(set(paths)))}
    names = [_decoded(path) for path in ranks]
    files = np.array([ranks[path] for path in paths])
    order = np.lexsort((offsets, files))
    order = order[((offsets < 2**62) & (sizes > 0))[order]]
    places = zip(files[order].tolist(), offsets[order].tolist(), sizes[order].tolist(), strict=True)
    ranges = [(names[file], offset, size) for file, offset, size in places]
    try:
        storage.read_soon(ranges)
        found = storage.read_ranges(ranges)
    except (FileNotFoundError, ValueError):
        found = [storage.read_range(*place) if storage.exists(place[0]) else b"" for place in ranges]
    parts = [b""] * len(paths)
    for number, part in zip(order.tolist(), found, strict=True):
        parts[number] = part
    return parts


def _decoded(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")
