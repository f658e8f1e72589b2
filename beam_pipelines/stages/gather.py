"""Reading entries back from many runs in the order of their positions, a bounded window at a time."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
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
_STRAIGHT_BYTES = 1 << 20
"""A window that is one local read need be no larger, and then stays within the CPU's cache."""
_BATCH_BYTES = 256 << 10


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
    for window in _windows(runs, slots):
        blocks, starts = _read_entries(runs, window)
        yield from _slices(blocks, starts, starts + window["stored"])


def gather_payloads(runs: Sequence[str], slots: np.ndarray) -> Iterator[list[bytes]]:
    """Batches of the payloads, with pointers followed and checksums verified. Raises DamageError."""
    for window in _windows(runs, slots):
        blocks, starts = _read_entries(runs, window)
        paths_at, stops = starts + ENTRY_HEAD.size, starts + window["stored"]
        heads = np.frombuffer(b"".join(_slices(blocks, starts, paths_at)), ENTRY_HEADS)
        own_at = paths_at + heads["path_size"]
        payloads, paths = _slices(blocks, own_at, stops), [b""] * len(window)
        if heads["path_size"].any():
            paths, sizes = list(_slices(blocks, paths_at, own_at)), window["size"] - (stops - own_at)
            payloads = map(operator.add, payloads, _pointed(paths, heads["offset"], sizes))
        crcs, step = heads["crc"].tolist(), math.ceil(_BATCH_BYTES / (window["size"].mean() + 1))
        for first in range(0, len(window), step):
            batch = list(itertools.islice(payloads, step))
            if (found := list(map(crc32c, batch))) != (expected := crcs[first : first + step]):
                at = first + int(np.not_equal(found, expected).argmax())
                run = runs[window["run"][at]]
                blamed = f"{_decoded(paths[at])} changed" if paths[at] else f"{run} was damaged"
                raise discard_damaged(run, f"{blamed} while the job ran")
            yield batch


def _slices(blocks: list[bytes], starts: np.ndarray, stops: np.ndarray) -> Iterator[bytes]:
    return (block[a:b] for block, a, b in zip(blocks, starts.tolist(), stops.tolist(), strict=True))


def _pointed(paths: list[bytes], offsets: np.ndarray, sizes: np.ndarray) -> Iterator[bytes]:
    """The bytes that each entry points at. There are none from a broken pointer on."""
    names = {path: _decoded(path) for path in set(paths)}
    places = zip(map(names.__getitem__, paths), offsets.tolist(), sizes.tolist(), strict=True)
    found = storage.stream_ranges(list(itertools.compress(places, paths)))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, OverflowError, ValueError):
        yield from found if all(paths) else (next(found) if path else b"" for path in paths)
    yield from itertools.repeat(b"")


def _windows(runs: Sequence[str], slots: np.ndarray) -> Iterator[np.ndarray]:
    """What entries point at is read only as it is needed, so it does not count towards a straight window."""
    held, stored = (
        np.cumsum(each, dtype=np.int64)
        for each in (np.maximum(slots["stored"], slots["size"]), slots["stored"])
    )
    start = 0

    def reach(ends: np.ndarray, size: int) -> int:
        stop = int(ends.searchsorted(size + (ends[start - 1] if start else 0), "right"))
        return min(max(stop, start + 1), start + _WINDOW_ENTRIES)

    while start < len(slots):
        window = slots[start : reach(held, _WINDOW_BYTES)]
        some = window[: reach(stored, _STRAIGHT_BYTES) - start]
        is_straight = np.count_nonzero(np.diff(some["run"])) < min(2, len(some) - 1)
        yield (window := some if is_straight and storage.has_cheap_requests(runs[0]) else window)
        start += len(window)


def _read_entries(runs: Sequence[str], window: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """For each entry, the bytes that hold it and where it starts in them.

    Runs are sorted, so what a window needs of each is one stretch, unless some of it was dropped.
    """
    order = np.lexsort((window["offset"], window["run"]))
    run, offset, stored = (window[name][order] for name in ("run", "offset", "stored"))
    ends = offset + stored
    is_first = np.append(True, (run[1:] != run[:-1]) | (offset[1:] != ends[:-1]))
    firsts = np.flatnonzero(is_first)
    ranges = [
        (runs[run[first]], int(offset[first]), int(ends[stop - 1] - offset[first]))
        for first, stop in itertools.pairwise([*firsts.tolist(), len(order)])
    ]
    blocks = storage.read_ranges(ranges)
    for (path, _, size), block in zip(ranges, blocks, strict=True):
        if len(block) < size:
            raise discard_damaged(path, f"{path} was damaged while the job ran")
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_first) - 1
    return list(map(blocks.__getitem__, numbers.tolist())), window["offset"] - offset[firsts][numbers]


def _decoded(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogateescape")
